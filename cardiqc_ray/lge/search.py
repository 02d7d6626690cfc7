"""Finds the crop that holds the left ventricle.

The locators propose a place, and the segmenter checks it: its mask places the next crop, until the two agree. Where
they never do, the locators look again, closer and at other parts of the image.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.regions import one_ventricle
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.methods.shapes import dice

# The locators see a ventricle best in a crop of this width, which holds the right ventricle too.
CLOSE_CROP_LV_WIDTHS = 3.2
_MIN_ATTEMPTS = 2
_MAX_ATTEMPTS = 4
# A place is confirmed once two masks in a row agree this well, and the ventricle is in this share of the slices.
_CONFIRMING_DICE = 0.9
_CONFIRMING_SLICE_SHARE = 0.55
# Further views, as shares of the whole image's width and height: its middle, and two for pictures that were squeezed.
_FURTHER_VIEW_SHARES = (0.6, 0.6), (0.55, 1.1), (1.1, 0.55)


def find_crop(whole: Roi, margin: float, locate: Callable[[Roi], Array], segment: Callable[[Roi, int], Array]) -> Roi:
    """Return the crop in which the segmenter's masks agree best, or `whole` if it finds no ventricle anywhere.

    `locate` gives the ventricle's probability in a view. `segment` gives its mask in a crop, at the nth attempt.
    """
    best_crop, best_score = whole, 0.0
    for ventricle in _proposals(whole, locate):
        overlap = 0.0
        for attempt in range(_MAX_ATTEMPTS):
            if not ventricle.any() or (attempt >= _MIN_ATTEMPTS and overlap >= _CONFIRMING_DICE):
                break
            previous, ventricle = ventricle, segment(Roi.around(ventricle, margin), attempt)
            overlap = dice(previous, ventricle)
        slice_share = float(ventricle.any((1, 2)).mean())
        if overlap * slice_share > best_score:
            best_crop, best_score = Roi.around(ventricle, margin), overlap * slice_share
        if overlap >= _CONFIRMING_DICE and slice_share >= _CONFIRMING_SLICE_SHARE:
            break
    return best_crop


def _proposals(whole: Roi, locate: Callable[[Roi], Array]) -> Iterator[Array]:
    """Yield masks of where the ventricle may be, the likeliest first. Each is computed only when it is needed."""

    def closer(ventricle: Array) -> Array:
        return one_ventricle(locate(Roi.around(ventricle, CLOSE_CROP_LV_WIDTHS))) if ventricle.any() else ventricle

    probability = locate(whole)
    likeliest = one_ventricle(probability)
    yield likeliest
    yield closer(likeliest)
    yield closer(one_ventricle(np.where(likeliest.any(0), 0, probability)))
    for width, height in _FURTHER_VIEW_SHARES:
        yield closer(one_ventricle(locate(replace(whole, width=width * whole.width, height=height * whole.height))))
