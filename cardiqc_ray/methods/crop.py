"""Cuts out the part of a slice that a network sees, and pastes the network's output back."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.config import Cropping
from cardiqc_ray.core.types import Array, Box

Region = tuple[slice, slice]
# Points are (x, y, 1), measured from the image's corner. OpenCV measures from the first pixel's centre.
_FROM_CENTRES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_CENTRES = np.linalg.inv(_FROM_CENTRES)
# A warp that skips more pixels than this would alias, so it is made finer and then averaged down.
_MAX_STEP_PIXELS = 1.5
_MAX_OVERSAMPLING = 4


def scaling(source: tuple[int, ...], target: tuple[int, ...]) -> Array:
    """Return the matrix that takes points of an image of shape `source` to that image resized to `target`."""
    return np.diag([target[1] / source[1], target[0] / source[0], 1])


def rotation(angle: float, flip: int = 1) -> Array:
    """Return the matrix that multiplies x by `flip`, and then turns by `angle` radians about the origin."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[flip * cos, -sin, 0], [flip * sin, cos, 0], [0, 0, 1]])


def translation(x: float, y: float) -> Array:
    """Return the matrix that moves points by (x, y)."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def sample(image: Array, to_image: Array, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Resample an image into `shape`, so that point p shows it at `to_image` · p. Outside the image it is 0."""
    step = math.sqrt(abs(np.linalg.det(to_image)))
    oversampling = min(_MAX_OVERSAMPLING, math.ceil(step / _MAX_STEP_PIXELS))
    fine = _TO_CENTRES @ to_image @ np.diag([1 / oversampling, 1 / oversampling, 1]) @ _FROM_CENTRES
    size = (shape[1] * oversampling, shape[0] * oversampling)
    warped = cv2.warpAffine(image, fine[:2], size, flags=interpolation | cv2.WARP_INVERSE_MAP)
    return warped if oversampling == 1 else cv2.resize(warped, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)


def z_score(image: Array) -> Array:
    values = image.astype(np.float32)
    return (values - values.mean()) / max(float(values.std()), 1.0)


@dataclass(frozen=True)
class Crop:
    """A rectangle of an image about (x, y), which is resampled to a square of `size` pixels.

    It is `side` image pixels wide, and as high unless it has a `height`.
    """

    x: float
    y: float
    side: float
    size: int
    height: float | None = None

    @classmethod
    def around(cls, box: Box, largest_side: float, config: Cropping) -> "Crop":
        """Place a square around a detected ventricle. It is wider where the detector is less confident."""
        side = config.margin * box.side * (1 + config.doubt * (1 - box.confidence))
        return cls(box.x, box.y, max(side, config.floor * largest_side), config.size)

    @property
    def to_image(self) -> Array:
        """Return the matrix that takes points of the crop to the image."""
        width, height = self.side, self.height or self.side
        left, top = self.x - width / 2, self.y - height / 2
        return np.array([[width / self.size, 0, left], [0, height / self.size, top], [0, 0, 1]])

    def to_image_after(self, change: Array) -> Array:
        """Return `to_image` for a crop that is turned, zoomed or moved. `change` acts on a centred square of side 1."""
        placed = np.array([[self.side, 0, self.x], [0, self.height or self.side, self.y], [0, 0, 1]])
        centred = np.array([[1 / self.size, 0, -0.5], [0, 1 / self.size, -0.5], [0, 0, 1]])
        return placed @ change @ centred

    def cut(self, image: Array, interpolation: int = cv2.INTER_CUBIC, change: Array | None = None) -> Array:
        """Resample the crop's part of `image`, after any `change` as in `to_image_after`."""
        to_image = self.to_image if change is None else self.to_image_after(change)
        return sample(image, to_image, (self.size, self.size), interpolation)

    def paste(
        self, values: Array, image_shape: tuple[int, ...], native_shape: tuple[int, ...], within: Region | None = None
    ) -> Array:
        """Resample `values` (size, size[, channel]) onto the native grid, or onto the part of it `within`.

        The crop was cut from an image of `image_shape`, which is the native one resized.
        """
        rows, columns = within or (slice(0, native_shape[0]), slice(0, native_shape[1]))
        shift = translation(columns.start, rows.start)
        to_crop = np.linalg.inv(self.to_image) @ scaling(native_shape, image_shape) @ shift
        shape = rows.stop - rows.start, columns.stop - columns.start
        if values.shape[2:] <= (4,):
            return sample(values, to_crop, shape)
        # OpenCV warps at most four channels at once.
        return np.dstack([sample(values[..., k : k + 4], to_crop, shape) for k in range(0, values.shape[2], 4)])

    def in_image(self, box: Box) -> Box:
        """Convert a box from the crop's pixels to the image's."""
        x, y, _ = (self.to_image @ (box.x, box.y, 1)).tolist()
        step_x, step_y, _ = self.to_image.diagonal().tolist()
        return Box(x, y, box.width * step_x, box.height * step_y, box.confidence)

    def footprint(self, box: Box, image_shape: tuple[int, ...], native_shape: tuple[int, ...]) -> Region:
        """Return the native pixels that `paste` fills from a box of the crop. There is always at least one."""
        to_native = scaling(image_shape, native_shape) @ self.to_image
        centre, reach = to_native @ (box.x, box.y, 1), to_native @ (box.width / 2 + 1, box.height / 2 + 1, 0)
        ends = np.array(native_shape[::-1])
        start = np.clip(np.floor(centre - reach)[:2], 0, ends - 1).astype(int)
        stop = np.clip(np.ceil(centre + reach)[:2], start + 1, ends).astype(int)
        return slice(start[1], stop[1]), slice(start[0], stop[0])
