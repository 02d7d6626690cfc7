"""What is done to a stack's pixels before any network sees them: a check, and a standard field of view."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.types import Array, Stack
from cardiqc_ray.methods.enhancement import window

# How many rows to take off above and below, and how many columns left and right. A negative number adds that many.
Padding = tuple[tuple[int, int], tuple[int, int]]
_SMALLEST_SIDE_PIXELS = 16
# A smaller field of view than this was cropped close around the heart, and is padded to the usual one.
_CLOSE_FIELD_MM = 160
_USUAL_FIELD_MM = 330


def usable_pixels(stack: Stack) -> Stack:
    """Set any NaN or infinite pixels to black. Raise `BadInput` if most are, or if a frame is constant."""
    ranges = np.array([(volume.min(), volume.max()) for volume in stack.pixels])
    if not np.isfinite(ranges).all():
        if (finite := np.isfinite(stack.pixels)).mean() < 0.5:
            raise BadInput("most pixels are NaN or infinite")
        pixels = np.where(finite, stack.pixels, stack.pixels[finite].min())
        return usable_pixels(replace(stack, pixels=pixels, flags=(*stack.flags, Flag.NAN_PIXELS.value)))
    if any(low == high for low, high in ranges):
        raise BadInput("constant: every pixel of a frame has the same value")
    return stack


@dataclass(frozen=True)
class Framing:
    """How to give a stack a usual field of view: blank borders are cut off, and a close crop is padded.

    Either would otherwise shift the image's contrast, and show the detector a heart of a size that it never saw.
    `blank` is what is cut off, and `padding` is the net effect of cutting and padding.
    """

    blank: Padding
    padding: Padding
    percentile: float

    @classmethod
    def standard_for(cls, stack: Stack, config: Enhancement) -> Self:
        pixels, spacing = stack.pixels, stack.grid.spacing if config.widen_close_crops else None
        (top, bottom), (left, right) = blank = blank_borders(pixels)
        shown = pixels.shape[-2] - top - bottom, pixels.shape[-1] - left - right
        rows = columns = 0
        if spacing and max(shown[0] * spacing.row, shown[1] * spacing.column) < _CLOSE_FIELD_MM:
            needed = _USUAL_FIELD_MM / spacing.row, _USUAL_FIELD_MM / spacing.column
            # The image grows to at most three times its size, whatever a header says.
            rows, columns = (int(min((want - have) / 2, have)) for want, have in zip(needed, shown, strict=True))
        return cls(blank, ((top - rows, bottom - rows), (left - columns, right - columns)), config.clip_percentile)

    def apply(self, volume: Array) -> Array:
        """Give one frame the standard field of view, and scale it to 0..1.

        A close crop has no air and little fat to set black and white by, so it is scaled without a window. It then
        fades out into the padding, since a hard edge would pass for a wall.
        """
        volume = without_padding(volume, self.blank)
        if self.blank == self.padding:
            return window(volume, self.percentile)
        added = np.subtract(self.blank, self.padding).tolist()
        values = volume.astype(np.float32) - min(float(volume.min()), 0)
        return np.stack([_pad_with_fade(image, added) for image in values / (np.percentile(values, 99.9) or 1)]).clip(
            0, 1
        )


def _pad_with_fade(image: Array, added: list[list[int]]) -> Array:
    inside, reach = np.pad(np.ones_like(image), added), len(image) / 80
    beyond = cv2.GaussianBlur(np.pad(image, added, "edge"), (0, 0), 4 * reach)
    return np.where(inside, np.pad(image, added), 2 * beyond * cv2.GaussianBlur(inside, (0, 0), 25 * reach))


def blank_borders(pixels: Array) -> Padding:
    """Measure the borders in which every pixel of every slice and frame has the corner's value."""
    shown = (pixels != pixels.flat[0]).any((0, 1))
    (top, bottom), (left, right) = (
        (int(is_shown.argmax()), int(is_shown[::-1].argmax())) for is_shown in (shown.any(1), shown.any(0))
    )
    if min(len(shown) - top - bottom, shown.shape[1] - left - right) < _SMALLEST_SIDE_PIXELS:
        return (0, 0), (0, 0)
    return (top, bottom), (left, right)


def without_padding(images: Array, padding: Padding) -> Array:
    """Cut `padding` off the last two axes. Where it is negative, add zeros instead."""
    (top, bottom), (left, right) = np.maximum(padding, 0)
    kept = images[..., top : images.shape[-2] - bottom, left : images.shape[-1] - right]
    if (added := np.maximum(np.negative(padding), 0)).any():
        return np.pad(kept, [(0, 0)] * (images.ndim - 2) + added.tolist())
    return kept


def with_padding(values: Array, padding: Padding) -> Array:
    """Undo `without_padding`, to put a mask back on the source's grid."""
    (top, bottom), (left, right) = padding
    return without_padding(values, ((-top, -bottom), (-left, -right)))
