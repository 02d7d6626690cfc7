"""Places a crop in each slice of a late-enhancement stack."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.pixels import Padding

_MAX_ASPECT_RATIO = 3.5
# A slice whose ventricle has less than this share of the largest one's area is placed by its neighbours.
_MIN_AREA_SHARE = 0.08
# So is a slice that lies further than this from the next, since it may show the stomach, unless its area is large.
_MAX_SHIFT_LV_WIDTHS = 0.45
_LARGE_AREA_SHARE = 0.6


@dataclass(frozen=True)
class Roi:
    """A region of interest: a rectangle of one size, about a centre (x, y) in each slice. All are in pixels."""

    centres: Array
    width: float
    height: float

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Roi":
        """Cover all of each slice. A slice that isn't square is squeezed into the crop."""
        slices, rows, columns = shape
        return cls(np.tile([columns / 2, rows / 2], (slices, 1)), columns, rows)

    @classmethod
    def padded(cls, shape: tuple[int, ...], aspect: float, blank: Padding = ((0, 0), (0, 0))) -> "Roi":
        """Cover all of each slice within its `blank` borders, in its true proportions."""
        (top, bottom), (left, right) = blank
        side = max((shape[1] - top - bottom) * aspect, shape[2] - left - right)
        return cls(cls.whole(shape).centres + np.array([left - right, top - bottom]) / 2, side, side / aspect)

    @classmethod
    def around(cls, ventricle: Array, margin: float) -> "Roi":
        """Place crops in which the ventricle is circular, and its largest slice fills 1 / `margin` of the side.

        So the networks see the same whatever the spacing, and whether or not a picture was squeezed.
        """
        moments = [cv2.moments(region.astype(np.uint8)) for region in ventricle]
        areas, x, y, across, down = (
            np.array([moment[name] for moment in moments]) for name in ("m00", "m10", "m01", "mu20", "mu02")
        )
        aspect = math.sqrt((across.sum() + 1) / (down.sum() + 1))
        stretch = np.clip(aspect, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO)
        sizes = 2 * math.sqrt(areas.max() / math.pi) * np.array([stretch, 1 / stretch]) ** 0.5
        found = np.flatnonzero(areas > _MIN_AREA_SHARE * areas.max())
        places = np.stack([x[found], y[found]], 1) / areas[found, None] + 0.5
        kept = _in_one_column(places / sizes, areas[found])
        centres = [np.interp(range(len(areas)), found[kept], axis) for axis in places[kept].T]
        return cls(np.stack(centres, 1), *(margin * sizes).tolist())

    def crop(self, index: int, size: int) -> Crop:
        """Return the crop of slice `index`, for a network that takes squares of `size` pixels."""
        x, y = self.centres[index]
        return Crop(x, y, self.width, size, self.height)

    def cut(self, images: Array, size: int, change: Array | None = None, interpolation: int = cv2.INTER_CUBIC) -> Array:
        """Apply `Crop.cut` to each slice."""
        return np.stack([self.crop(k, size).cut(image, interpolation, change) for k, image in enumerate(images)])

    def paste(self, squares: Array, shape: tuple[int, ...]) -> Array:
        """Put squares (slice, size, size[, channel]) back on slices of `shape`, with 0 around them."""
        return np.stack([self.crop(k, len(square)).paste(square, shape, shape) for k, square in enumerate(squares)])

    def covers(self, shape: tuple[int, ...]) -> Array:
        """Mark the pixels of slices of `shape` that lie in the crops."""
        x, y = self.centres.T[..., None, None]
        down, across = np.ogrid[: shape[0], : shape[1]]
        return (abs(across + 0.5 - x) < self.width / 2) & (abs(down + 0.5 - y) < self.height / 2)


def _in_one_column(places: Array, areas: Array) -> list[int]:
    """List the slices whose ventricles line up, going outwards from the one that is nearest to all others."""
    apart = np.linalg.norm(places[:, None] - places, axis=-1)
    kept = [start := int((apart @ areas).argmin())]
    for order in (range(start + 1, len(places)), range(start - 1, -1, -1)):
        last = start
        for k in order:
            if apart[last, k] <= _MAX_SHIFT_LV_WIDTHS or areas[k] > _LARGE_AREA_SHARE * areas.max():
                kept.append(last := k)
    return sorted(kept)
