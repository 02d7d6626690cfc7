"""The part of each slice that a network is shown, and the way back from it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import sample
from cardiqc_ray.methods.pixels import Padding

_MOST_STRETCH = 3.5
# A slice with less than this share of the largest ventricle is placed by its neighbours.
_LEAST_AREA = 0.08
# So is one of up to this share that lies further than so many ventricles from the next: it may be the stomach.
_SURE_AREA, _MOST_SHIFT = 0.6, 0.45


@dataclass(frozen=True)
class Roi:
    """A rectangle of one size about a centre (x, y) in each slice, in pixels. It is shown as a square."""

    centres: Array
    width: float
    height: float

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Roi":
        """All of each slice, squeezed into the square."""
        slices, rows, columns = shape
        return cls(np.tile([columns / 2, rows / 2], (slices, 1)), columns, rows)

    @classmethod
    def padded(cls, shape: tuple[int, ...], aspect: float, blank: Padding = ((0, 0), (0, 0))) -> "Roi":
        """All of each slice within its `blank` borders, in its true proportions."""
        (top, bottom), (left, right) = blank
        side = max((shape[1] - top - bottom) * aspect, shape[2] - left - right)
        return cls(cls.whole(shape).centres + np.array([left - right, top - bottom]) / 2, side, side / aspect)

    @classmethod
    def around(cls, ventricle: Array, margin: float) -> "Roi":
        """A crop in which the ventricle is circular, and its largest slice is 1 / `margin` of the side.

        So the networks see the same whatever the spacing, and whether or not a picture was squeezed.
        """
        moments = [cv2.moments(region.astype(np.uint8)) for region in ventricle]
        areas, x, y, across, down = (
            np.array([own[name] for own in moments]) for name in ("m00", "m10", "m01", "mu20", "mu02")
        )
        stretch = np.clip(math.sqrt((across.sum() + 1) / (down.sum() + 1)), 1 / _MOST_STRETCH, _MOST_STRETCH)
        sizes = 2 * math.sqrt(areas.max() / math.pi) * np.array([stretch, 1 / stretch]) ** 0.5
        found = np.flatnonzero(areas > _LEAST_AREA * areas.max())
        places = np.stack([x[found], y[found]], 1) / areas[found, None] + 0.5
        kept = _in_one_column(places / sizes, areas[found])
        centres = [np.interp(range(len(areas)), found[kept], own) for own in places[kept].T]
        return cls(np.stack(centres, 1), *(margin * sizes).tolist())

    def to_image(self, index: int, size: int, change: Array | None = None) -> Array:
        """The matrix from the square to slice `index`. `change` acts on a square of side 1 about the origin."""
        x, y = self.centres[index]
        placed = np.array([[self.width, 0, x], [0, self.height, y], [0, 0, 1]])
        centred = np.array([[1 / size, 0, -0.5], [0, 1 / size, -0.5], [0, 0, 1]])
        return placed @ centred if change is None else placed @ change @ centred

    def cut(self, images: Array, size: int, change: Array | None = None, how: int = cv2.INTER_CUBIC) -> Array:
        return np.stack(
            [sample(image, self.to_image(k, size, change), (size, size), how) for k, image in enumerate(images)]
        )

    def paste(self, squares: Array, shape: tuple[int, ...]) -> Array:
        """Squares (slice, size, size[, channel]) on slices of `shape`, with 0 around them."""
        size = squares.shape[1]
        return np.stack(
            [sample(square, np.linalg.inv(self.to_image(k, size)), shape) for k, square in enumerate(squares)]
        )

    def covers(self, shape: tuple[int, ...]) -> Array:
        """Which pixels of slices of `shape` lie in the crop."""
        x, y = self.centres.T[..., None, None]
        down, across = np.ogrid[: shape[0], : shape[1]]
        return (abs(across + 0.5 - x) < self.width / 2) & (abs(down + 0.5 - y) < self.height / 2)


def _in_one_column(places: Array, areas: Array) -> list[int]:
    """The slices that follow on from the one that lies nearest to all the others."""
    apart = np.linalg.norm(places[:, None] - places, axis=-1)
    kept = [start := int((apart @ areas).argmin())]
    for order in (range(start + 1, len(places)), range(start - 1, -1, -1)):
        last = start
        for k in order:
            if apart[last, k] <= _MOST_SHIFT or areas[k] > _SURE_AREA * areas.max():
                kept.append(last := k)
    return sorted(kept)
