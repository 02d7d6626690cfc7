"""The pages of the cine pipeline: its report, its evaluation and the sliders for its enhancement."""
