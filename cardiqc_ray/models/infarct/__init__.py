"""The networks that find infarcts, and their bundle."""
