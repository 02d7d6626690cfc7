"""From a PACS dump to short-axis stacks, by geometry and timing alone."""
