"""Telling the frames of one slice from the slices of one frame, where a file's axes don't.

A volume is taken for one slice's frames in all 47 single-slice cines that were tried (41 when cropped to 80 pixels),
and in none of 560 stacks. The threshold was set on those same images.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array

_SIDE = 24
_FEWEST_FRAMES = 8
# The largest change from the first image, over the contrast within the images. Real cines reach 0.17, and real stacks
# start at 0.48.
_STILL_BELOW = 0.22
# The usual change from one image to the next, on the same scale. Real cines reach 0.04.
_SMOOTH_BELOW = 0.06
# In a crop around the heart a cine changes more, but it ends as it began. A stack's two ends differ most.
_CROPPED_BELOW, _RETURNS_WITHIN, _FEWEST_FRAMES_OF_A_BEAT = 0.7, 0.45, 12


def is_one_slice_in_time(volume: Array) -> bool:
    """Whether the images (image, row, column) show one place: little changes but the heart. Padding is left out."""
    images = [image for image in volume if image.min() < image.max()]
    if len(images) < _FEWEST_FRAMES:
        return False
    brightest = np.max(images, axis=0)
    rows, columns = (np.flatnonzero(np.ptp(brightest, axis=axis)) for axis in (1, 0))
    inside = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) and len(columns) else np.s_[:]
    small = np.array(
        [cv2.resize(image[inside].astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for image in images]
    )
    changes, contrast = np.abs(small - small[0]).mean((1, 2)), np.abs(small - small.mean()).mean()
    step = np.median(np.abs(np.diff(small, axis=0)).mean((1, 2)))
    still = changes.max() < _STILL_BELOW * contrast and step < _SMOOTH_BELOW * contrast
    returns = len(images) >= _FEWEST_FRAMES_OF_A_BEAT and max(step, changes[-1]) < _RETURNS_WITHIN * changes.max()
    return bool(still or (returns and changes.max() < _CROPPED_BELOW * contrast))
