"""The stages of `infarct predict`."""
