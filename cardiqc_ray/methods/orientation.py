"""A standard in-plane orientation for a stack, however it was stored.

No network is exactly symmetric, and one borderline slice can move a volume by a tenth. Flipped and transposed copies of
a stack all come to the same pixels here, so they get the same mask.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cardiqc_ray.core.types import Array, Box


@dataclass(frozen=True)
class Orientation:
    """A change of orientation: flips of the last two axes, and then a swap of them."""

    flip_rows: bool = False
    flip_columns: bool = False
    swap: bool = False

    @classmethod
    def standard_for(cls, image: Array) -> "Orientation":
        """Choose the change that puts the centre of brightness in the lower right, and the longer side across."""
        down, across = (
            float(profile @ np.linspace(-1, 1, len(profile)))
            for profile in (image.sum(1, dtype=float), image.sum(0, dtype=float))
        )
        rows, columns = image.shape
        return cls(down < 0, across < 0, rows > columns if rows != columns else abs(down) > abs(across))

    def apply(self, array: Array) -> Array:
        flipped = self._flip(array)
        return np.ascontiguousarray(flipped.swapaxes(-1, -2) if self.swap else flipped)

    def undo(self, array: Array) -> Array:
        return np.ascontiguousarray(self._flip(array.swapaxes(-1, -2) if self.swap else array))

    def undo_box(self, box: Box, shape: tuple[int, ...]) -> Box:
        """Map a box back to the stored image, from the reoriented image of `shape`."""
        rows, columns = shape
        if self.swap:
            box, rows, columns = Box(box.y, box.x, box.height, box.width, box.confidence), columns, rows
        return replace(
            box, x=columns - box.x if self.flip_columns else box.x, y=rows - box.y if self.flip_rows else box.y
        )

    def _flip(self, array: Array) -> Array:
        return array[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


# The eight orientations of a square. A segmenter averages over the first few.
VIEWS = tuple(
    Orientation(*map(bool, bits))
    for bits in ((0, 0, 0), (1, 1, 1), (1, 0, 0), (0, 1, 1), (1, 1, 0), (0, 0, 1), (0, 1, 0), (1, 0, 1))
)


# The ways in which a mask (slice, row, column) is often stored wrongly.
MISORIENTATIONS: dict[str, Callable[[Array], Array]] = {
    "with its slices in reverse order": lambda values: values[::-1],
    "flipped top to bottom": lambda values: values[:, ::-1],
    "flipped left to right": lambda values: values[:, :, ::-1],
    "turned by 180°": lambda values: values[:, ::-1, ::-1],
    "with rows and columns swapped": lambda values: values.swapaxes(1, 2),
}
