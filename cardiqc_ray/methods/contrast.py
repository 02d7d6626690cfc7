"""Telling a cine frame from late enhancement and from T2 by its pixels, where no header does.

In a magnitude image air is the darkest thing, and there is much of it. In a phase-sensitive image air is mid-grey.
Magnitude images can only be told apart by the ventricle and its surroundings.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.shapes import slice_areas

# Larger images are subsampled to about this size.
_SIDE_PIXELS = 128
_FEWEST_PIXELS = 200
# ACDC's and Sunnybrook's cines reach a floor of 0.05. EMIDEC's stacks start at a floor of 0.36 and a tail of 0.09.
_POSSIBLE_PSIR_FLOOR_AND_TAIL = (0.1, 0.04)
_CERTAIN_PSIR_FLOOR_AND_TAIL = (0.3, 0.09)
# The median level is 0.1 in ACDC's frames, 0.3 in Sunnybrook's, and 0.8 in EMIDEC's magnitude images.
_MAX_CINE_SURROUNDINGS_LEVEL = 0.45
_LARGEST_SLICES = 4
_FEWEST_CAVITY_PIXELS = 50


def _floor_and_tail(image: Array) -> tuple[float, float]:
    """Measure the dark end of a slice's histogram, as two shares of its range.

    The floor is how far the 2nd percentile lies above the minimum, and the tail how far the 10th lies above the 0.2nd.
    Padding, which holds the minimum, is left out with the pixels beside it. A cine whose padding lies far below its air
    has a high floor too, but no tail.
    """
    step = max(1, min(image.shape) // _SIDE_PIXELS)
    values = image[::step, ::step].astype(np.float64) - float(image.min())
    padding = cv2.dilate((values <= 0.005 * values.max()).astype(np.uint8), np.ones((5, 5), np.uint8))
    if (values := values[padding == 0]).size < _FEWEST_PIXELS:
        return 0, 0
    darkest, dark, tenth, bright = np.percentile(values, [0.2, 2, 10, 98])
    return dark / bright, (tenth - darkest) / ((bright - darkest) or 1)


def _reaches(volume: Array, least: tuple[float, float]) -> bool:
    """Return whether the slices' median floor and median tail both reach `least`."""
    return bool((np.median([_floor_and_tail(image) for image in volume], axis=0) >= least).all())


def may_be_phase_sensitive(volume: Array) -> bool:
    return _reaches(volume, _POSSIBLE_PSIR_FLOOR_AND_TAIL)


def is_plainly_phase_sensitive(volume: Array) -> bool:
    return _reaches(volume, _CERTAIN_PSIR_FLOOR_AND_TAIL)


def is_unlike_cine(volume: Array, cavity: Array, wall: Array) -> bool:
    """Return whether the blood fails to stand out as it does in a cine. Some cines of poor contrast fail too."""
    return surroundings_level(volume, cavity, wall) >= _MAX_CINE_SURROUNDINGS_LEVEL


def surroundings_level(volume: Array, cavity: Array, wall: Array) -> float:
    """Measure the brightness of the tissue around the ventricle, on a scale from its wall (0) to its blood (1).

    In a cine, liver and muscle are about as dark as the wall. In late enhancement the wall alone is nulled, and they
    are nearly as bright as blood. Where blood is no brighter than the wall, as in T2, the level is infinite. Only the
    largest slices are used.
    """
    return _level(volume, cavity, wall, ~(cavity | wall), 65)


def scar_level(volume: Array, cavity: Array, wall: Array) -> float:
    """Measure the brightness of the wall's brightest tenth, on the scale of `surroundings_level`."""
    return _level(volume, cavity, wall, wall, 90)


def _level(volume: Array, cavity: Array, wall: Array, region: Array, percentile: float) -> float:
    areas, levels = slice_areas(cavity), []
    for index in np.argsort(-areas)[:_LARGEST_SLICES]:
        if areas[index] < _FEWEST_CAVITY_PIXELS or not wall[index].any():
            continue
        ventricle = cavity[index] | wall[index]
        radius, centre = np.sqrt(ventricle.sum() / np.pi), np.argwhere(ventricle).mean(0)
        near = tuple(slice(max(0, int(at - 2.5 * radius)), int(at + 2.5 * radius)) for at in centre)
        image = cv2.GaussianBlur(volume[index][near].astype(np.float32), (0, 0), radius / 30)
        # Papillary muscles darken the cavity, and scar and fat brighten the wall.
        blood, muscle = np.percentile(image[cavity[index][near]], 80), np.percentile(image[wall[index][near]], 25)
        if (values := image[region[index][near]]).size:
            bright = blood > np.median(image[wall[index][near]])
            levels.append((np.percentile(values, percentile) - muscle) / (blood - muscle) if bright else np.inf)
    return float(np.median(levels)) if levels else 0
