"""The pages of the infarct pipeline: its report and its evaluation."""
