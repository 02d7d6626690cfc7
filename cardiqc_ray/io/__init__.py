"""File formats, tables and the layout of a run's folder."""
