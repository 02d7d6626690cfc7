"""Read other people's masks, and find the image that each belongs to."""
