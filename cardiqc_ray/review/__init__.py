"""People's decisions on a run: their log, and what they make of verdicts and masks."""
