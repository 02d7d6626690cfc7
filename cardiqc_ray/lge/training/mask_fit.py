"""Judges, with no model, whether a reference mask was drawn on its late-enhancement image.

The cine's check goes by the cavity's edge, which an infarct hides. This one goes by blood against healthy muscle.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.data_check import moved_masks
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.methods.shapes import ring_closure

LABEL_VALUES = "1 cavity, 2 healthy myocardium, 3 infarct and 4 no-reflow"
# The share of the cavity's border that is myocardium.
_MIN_CLOSURE = 0.6
# EMIDEC's masks have a contrast of 0.49 or more.
_MIN_CONTRAST = 0.25
# A mask is misplaced if a flip adds more than this to its contrast.
_MAX_CONTRAST_GAIN = 0.1
# EMIDEC's infarcts lie at 0.63 or less.
_MAX_DEPTH_WALL_THICKNESSES = 1.2


def misfit(volume: Array, tissues: TissueMap) -> str | None:
    """Say what is wrong with the mask, or return None."""
    if not tissues.cavity.any() or ring_closure(tissues) < _MIN_CLOSURE:
        return f"the mask's myocardium doesn't surround a cavity. Its values must be {LABEL_VALUES}"
    if _infarct_depth(tissues) > _MAX_DEPTH_WALL_THICKNESSES:
        return (
            f"the mask's infarct lies outside the wall, as a right ventricle would. Its values must be {LABEL_VALUES}"
        )
    contrast = _contrast(volume, tissues.values)
    moved_contrasts = {wording: _contrast(volume, values) for wording, values in moved_masks(tissues.values).items()}
    best = max(moved_contrasts, key=moved_contrasts.__getitem__)
    if moved_contrasts[best] > max(contrast + _MAX_CONTRAST_GAIN, 2 * _MIN_CONTRAST):
        return f"the mask would fit its image better {best}"
    if contrast < _MIN_CONTRAST:
        return "the cavity isn't clearly brighter than the healthy myocardium. Check that this is the image's mask"
    return None


def _contrast(volume: Array, values: Array) -> float:
    """Correlate brightness with being cavity rather than healthy muscle, and average that over the slices by area."""
    correlations, areas = [0.0], [1]
    for image, mask in zip(volume, values, strict=True):
        inside = (mask == Tissue.CAVITY) | (mask == Tissue.HEALTHY)
        pair = np.array([image[inside], mask[inside] == Tissue.CAVITY], float)
        if inside.any() and np.ptp(pair, axis=1).all():
            correlations.append(np.corrcoef(pair)[0, 1])
            areas.append(pair.shape[1])
    return float(np.average(correlations, weights=areas))


def _infarct_depth(tissues: TissueMap) -> float:
    """Return the infarct's median distance from the cavity, in thicknesses of the healthy wall."""
    tissues = tissues[np.flatnonzero(tissues.cavity.any((1, 2)))]
    healthy = tissues.region("healthy")
    if not (tissues.infarct.any() and healthy.any()):
        return 0
    distances = np.stack(
        [cv2.distanceTransform(outside, cv2.DIST_L2, 3) for outside in (~tissues.cavity).view(np.uint8)]
    )
    return float(np.median(distances[tissues.infarct]) / np.percentile(distances[healthy], 90))
