"""The user's table of patients, which --groups names."""
