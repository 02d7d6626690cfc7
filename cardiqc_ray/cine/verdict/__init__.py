"""The fitted verdict: how far each ventricle's EF and volumes may be off, and why."""
