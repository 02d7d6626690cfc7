"""Telling the frames of one slice from the slices of one frame, where a file's axes don't.

A volume is taken for one slice's frames in all 47 single-slice cines that were tried (41 when cropped to 80 pixels),
and in none of 560 stacks. The threshold was set on those same images.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array

_SIDE_PIXELS = 24
_FEWEST_FRAMES = 8
# A change is the mean difference between two images, as a share of the contrast within the images.
# From the first image, real cines change by up to 0.17, and real stacks by at least 0.48.
_MAX_CINE_CHANGE = 0.22
# From one image to the next, real cines change by up to 0.04 in the median.
_MAX_CINE_STEP = 0.06
# A cine that is cropped around the heart changes more, but it ends as it began. A stack's two ends differ most.
_MAX_CROPPED_CINE_CHANGE = 0.7
_MAX_LAST_TO_LARGEST_CHANGE = 0.45
_FEWEST_FRAMES_PER_BEAT = 12


def is_one_slice_in_time(volume: Array) -> bool:
    """Return whether the images (image, row, column) are frames of one slice, where little changes but the heart.

    Blank images and borders are left out.
    """
    images = [image for image in volume if image.min() < image.max()]
    if len(images) < _FEWEST_FRAMES:
        return False
    brightest = np.max(images, axis=0)
    rows, columns = (np.flatnonzero(np.ptp(brightest, axis=axis)) for axis in (1, 0))
    inside = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) and len(columns) else np.s_[:]
    small = np.array(
        [
            cv2.resize(image[inside].astype(np.float32), (_SIDE_PIXELS, _SIDE_PIXELS), interpolation=cv2.INTER_AREA)
            for image in images
        ]
    )
    changes, contrast = np.abs(small - small[0]).mean((1, 2)), np.abs(small - small.mean()).mean()
    step = np.median(np.abs(np.diff(small, axis=0)).mean((1, 2)))
    still = changes.max() < _MAX_CINE_CHANGE * contrast and step < _MAX_CINE_STEP * contrast
    returns = (
        len(images) >= _FEWEST_FRAMES_PER_BEAT and max(step, changes[-1]) < _MAX_LAST_TO_LARGEST_CHANGE * changes.max()
    )
    return bool(still or (returns and changes.max() < _MAX_CROPPED_CINE_CHANGE * contrast))
