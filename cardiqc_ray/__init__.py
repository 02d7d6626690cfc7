"""Quality-aware curation of short-axis cardiac MRI."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cardiqc_ray.commands.analyse import analyse

__all__ = ["__version__", "analyse"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    """`analyse` is imported when it is asked for, so that the command line starts at once."""
    if name != "analyse":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cardiqc_ray.commands.analyse import analyse

    return analyse
