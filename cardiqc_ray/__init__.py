"""Quality-aware curation of short-axis cardiac MRI."""

__version__ = "0.2.0"
