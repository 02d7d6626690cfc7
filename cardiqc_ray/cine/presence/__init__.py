"""Decides where each ventricle ends: the chance that an expert would outline it in a slice."""
