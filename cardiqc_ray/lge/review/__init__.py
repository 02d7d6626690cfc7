"""The review of an infarct run: its verdicts, its corrected measures, and what its page shows."""
