"""Declares what a pipeline needs of any segmenter. Importing it needs no PyTorch."""

from collections.abc import Sequence
from typing import Protocol

from cardiqc_ray.core.types import Array, EnsembleOutput


class Segmenter(Protocol):
    """Segments whole stacks of 8-bit crops (slice, row, column), so that a network may look across slices.

    It takes several stacks at once, since a GPU gains by larger batches.
    """

    def segment(self, stacks: Sequence[Array]) -> list[list[EnsembleOutput]]:
        """Return a list for each stack, with an output for each of its slices."""

    def segment_roughly(self, stacks: Sequence[Array]) -> tuple[Array, Array]:
        """Segment stacks of equal length roughly, with one network in one view.

        Return each cavity's area in pixels (stack, slice), and a mask of the heart (stack, slice, row, column).
        """
