"""The parsing of names is in `archive.file_names`."""

from cardiqc_ray.archive.file_names import parse_name

__all__ = ["parse_name"]
