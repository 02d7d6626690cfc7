"""What a pipeline asks of any segmenter. This needs no PyTorch."""

from collections.abc import Sequence
from typing import Protocol

from cardiqc_ray.core.types import Array, EnsembleOutput


class Segmenter(Protocol):
    """Takes whole stacks of 8-bit crops (slice, row, column), so that a network may look across slices.

    Several come at once, for a device that gains by larger batches.
    """

    def segment(self, stacks: Sequence[Array]) -> list[list[EnsembleOutput]]:
        """For each stack, an output for each slice."""

    def glance(self, stacks: Sequence[Array]) -> tuple[Array, Array]:
        """A quick estimate for stacks of one length: each cavity's area in pixels, and the pixels of the heart.

        Their axes are (stack, slice) and (stack, slice, row, column).
        """
