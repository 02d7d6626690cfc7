"""Turns a scanner's intensities into what the networks see. Each slice is scaled alone, as picture files often were."""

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

# Pixels darker than this grey level, of 255, are padding or air. Their amount says nothing about the tissue.
MIN_TISSUE_GREY = 5
_MAX_Z_SCORE = 4
# The published augmentation, as changes of a crop. The first changes nothing.
PUBLISHED_VIEWS = tuple(rotation(math.radians(degrees), flip) for degrees in (0, 15, 345, 355) for flip in (1, -1))


def usable_still(stack: Stack) -> Stack:
    """Check the pixels as `usable_pixels` does, and turn a magnitude image's negative padding into air.

    Padding is recognised by being the only negative value.
    """
    stack = usable_pixels(stack)
    pixels = stack.pixels
    negative = pixels[pixels < 0]
    return replace(stack, pixels=pixels.clip(0)) if negative.size and negative.min() == negative.max() else stack


def in_standard_orientation(volume: Array, aspect: float) -> tuple[Orientation, Array, float]:
    """Return the stack's standard orientation, with its volume and its pixels' aspect in that orientation."""
    orientation = Orientation.standard_for(grey_levels(volume, None).mean(0))
    return orientation, orientation.apply(volume), 1 / aspect if orientation.swap else aspect


def grey_levels(volume: Array, clahe: Clahe | None) -> Array:
    """Scale each slice to 0..255. The values aren't rounded, since the heart may span only a few dozen levels."""
    slices = [_rescaled(image.astype(np.float64)) for image in volume]
    if clahe:
        equaliser = cv2.createCLAHE(clahe.clip, (clahe.tiles, clahe.tiles))
        slices = [_rescaled(equaliser.apply(image.round().astype(np.uint8))) for image in slices]
    return np.stack(slices)


def _rescaled(image: Array) -> Array:
    low, high = float(image.min()), float(image.max())
    return ((image - low) * (255 / ((high - low) or 1))).astype(np.float32)


def standardised(square: Array, margin: float | None) -> Array:
    """Z-score a crop by the disc that the ventricle fills at this `margin`, or without a margin by the whole body."""
    values = square[_disc(len(square), margin) if margin else square > MIN_TISSUE_GREY]
    if not values.size:
        return np.zeros_like(square)
    scores = (square - values.mean()) / max(float(values.std()), 1e-3)
    return scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


@cache
def _disc(size: int, margin: float) -> Array:
    offsets = (np.arange(size) + 0.5) / size - 0.5
    return np.hypot(offsets[:, None], offsets) < 0.5 / margin


def classifier_roi(arrangement: Arrangement, found: TissueMap, margin: float) -> Roi:
    """Return what a classifier sees: the segmented ventricle in the serial arrangement, and else whole slices."""
    if arrangement == "serial" and found.ventricle.any():
        return Roi.around(found.ventricle, margin)
    return Roi.whole(found.values.shape)


def for_classifier(volume: Array, roi: Roi, config: Classifiers, clahe: bool, view: int = 0) -> Array:
    """Prepare a classifier's input as published: CLAHE, a bicubic resize, and grey levels of 0..255."""
    squares = roi.cut(grey_levels(volume, config.clahe if clahe else None), config.size, PUBLISHED_VIEWS[view])
    return np.stack([_rescaled(square) for square in squares])


def as_channels(squares: Array, with_neighbours: bool) -> Array:
    """Return slices as (slice, channel, size, size), each alone or between its two neighbours.

    At an end of the stack, a slice stands in for the neighbour that is missing.
    """
    offsets = [-1, 0, 1] if with_neighbours else [0]
    return squares[np.add.outer(np.arange(len(squares)), offsets).clip(0, len(squares) - 1)]
