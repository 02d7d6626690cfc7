"""Other people's masks, and which image each belongs to."""
