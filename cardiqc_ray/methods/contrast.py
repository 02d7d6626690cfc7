"""Telling phase-sensitive late enhancement from a magnitude image, such as a cine, where no header does.

In a magnitude image air is the darkest thing, and there is much of it. In a phase-sensitive one it is mid-grey.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array

_SIDE = 128
_FEWEST_PIXELS = 200
# Floor and tail. ACDC's and Sunnybrook's cine reach a floor of 0.05, and EMIDEC's stacks start at 0.36 and 0.09.
_POSSIBLE_FROM, _PLAIN_FROM = (0.1, 0.04), (0.3, 0.09)


def _dark_end(image: Array) -> tuple[float, float]:
    """How far the 2nd percentile lies above the minimum, and the 10th above the 0.2nd, in shares of the range.

    Padding, which holds the minimum, is left out with the pixels beside it. A cine whose padding lies far below its
    air has a high floor too, but no tail.
    """
    step = max(1, min(image.shape) // _SIDE)
    values = image[::step, ::step].astype(np.float64) - float(image.min())
    padding = cv2.dilate((values <= 0.005 * values.max()).astype(np.uint8), np.ones((5, 5), np.uint8))
    if (values := values[padding == 0]).size < _FEWEST_PIXELS:
        return 0, 0
    darkest, dark, tenth, bright = np.percentile(values, [0.2, 2, 10, 98])
    return dark / bright, (tenth - darkest) / ((bright - darkest) or 1)


def _reaches(volume: Array, least: tuple[float, float]) -> bool:
    return bool((np.median([_dark_end(image) for image in volume], axis=0) >= least).all())


def may_be_phase_sensitive(volume: Array) -> bool:
    return _reaches(volume, _POSSIBLE_FROM)


def is_plainly_phase_sensitive(volume: Array) -> bool:
    return _reaches(volume, _PLAIN_FROM)
