"""The page on which people judge and correct a run of any pipeline."""
