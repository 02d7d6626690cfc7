"""A run of either pipeline, as files for the next tool."""
