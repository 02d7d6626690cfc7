"""The training protocol for infarcts."""
