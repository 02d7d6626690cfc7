"""The review of a cine run: its verdicts, its corrected measures, and what its page shows."""
