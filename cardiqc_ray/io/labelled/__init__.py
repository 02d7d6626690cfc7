"""Images with their reference masks, in the layouts that data sets come in."""
