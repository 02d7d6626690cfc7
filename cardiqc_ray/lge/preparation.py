"""From a scanner's intensities to what the networks see. Each slice is scaled alone, as picture files often were."""

import math
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from cardiqc_ray.core.types import Array, Stack
from cardiqc_ray.lge.config import Arrangement, Clahe, Classifiers
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.methods.crop import rotation
from cardiqc_ray.methods.orientation import Orientation
from cardiqc_ray.methods.pixels import usable_pixels

# Of 255. Darker pixels are padding, or air, and their amount says nothing about the tissue.
FLOOR = 5
_MOST_DEVIATIONS = 4


# The published augmentation, as changes of a crop. The first changes nothing.
PUBLISHED_VIEWS = tuple(rotation(math.radians(degrees), flip) for degrees in (0, 15, 345, 355) for flip in (1, -1))


def usable_still(stack: Stack) -> Stack:
    """As `usable_pixels`. Where only one value is negative, that is a magnitude image's padding, and becomes air."""
    pixels = (stack := usable_pixels(stack)).pixels
    negative = pixels[pixels < 0]
    return replace(stack, pixels=pixels.clip(0)) if negative.size and negative.min() == negative.max() else stack


def laid_down(volume: Array, aspect: float) -> tuple[Orientation, Array, float]:
    """The standard orientation, and the volume and its pixels' aspect in it."""
    orientation = Orientation.standard_for(grey_levels(volume, None).mean(0))
    return orientation, orientation.apply(volume), 1 / aspect if orientation.swap else aspect


def grey_levels(volume: Array, clahe: Clahe | None) -> Array:
    """Each slice from 0 to 255, unrounded: the heart may span only a few dozen of those levels."""
    slices = [_rescaled(image.astype(np.float64)) for image in volume]
    if clahe:
        equaliser = cv2.createCLAHE(clahe.clip, (clahe.tiles, clahe.tiles))
        slices = [_rescaled(equaliser.apply(image.round().astype(np.uint8))) for image in slices]
    return np.stack(slices)


def _rescaled(image: Array) -> Array:
    low, high = float(image.min()), float(image.max())
    return ((image - low) * (255 / ((high - low) or 1))).astype(np.float32)


def standardised(square: Array, margin: float | None) -> Array:
    """A z-score, by the disc that the ventricle fills in a crop of `margin`, or else by the whole body."""
    values = square[_disc(len(square), margin) if margin else square > FLOOR]
    if not values.size:
        return np.zeros_like(square)
    scores = (square - values.mean()) / max(float(values.std()), 1e-3)
    return scores.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


@cache
def _disc(size: int, margin: float) -> Array:
    offsets = (np.arange(size) + 0.5) / size - 0.5
    return np.hypot(offsets[:, None], offsets) < 0.5 / margin


def classifier_roi(arrangement: Arrangement, found: TissueMap, margin: float) -> Roi:
    if arrangement == "serial" and found.ventricle.any():
        return Roi.around(found.ventricle, margin)
    return Roi.whole(found.values.shape)


def for_classifier(volume: Array, roi: Roi, config: Classifiers, clahe: bool, view: int = 0) -> Array:
    """As published: CLAHE, a bicubic resize, and 0 to 255."""
    squares = roi.cut(grey_levels(volume, config.clahe if clahe else None), config.size, PUBLISHED_VIEWS[view])
    return np.stack([_rescaled(square) for square in squares])


def with_neighbours(index: int, slices: int) -> list[int]:
    """A slice between the two beside it. At an end of the stack it stands in for the one that is missing."""
    return [max(index - 1, 0), index, min(index + 1, slices - 1)]
