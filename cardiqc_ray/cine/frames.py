"""A cine's working images, of which only those that are used are ever made."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from cardiqc_ray.core.types import Array


class Frames:
    """8-bit images (frame, slice, row, column). `make` gives at least those slices of a frame that are due."""

    def __init__(self, make: Callable[[int, Sequence[int]], Mapping[int, Array]], shape: tuple[int, ...]) -> None:
        self._make, self._made, self.shape = make, dict[tuple[int, int], Array](), shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, frame: int) -> Array:
        return np.array(self.slices(range(len(self))[frame], range(self.shape[1])))

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def slices(self, frame: int, indices: Sequence[int]) -> list[Array]:
        """Return some slices of a frame."""
        if due := [index for index in indices if (frame, index) not in self._made]:
            self._made |= {(frame, index): image for index, image in self._make(frame, due).items()}
        return [self._made[frame, index] for index in indices]

    def keep_only(self, frames: Collection[int]) -> None:
        """Drop the other frames' images. They are made again if they are asked for."""
        self._made = {key: image for key, image in self._made.items() if key[0] in frames}
