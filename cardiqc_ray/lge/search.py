"""Finding the crop that holds the left ventricle.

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

# The locators see a ventricle best in a crop of so many across. It holds the right one too.
CLOSE_LOOK = 3.2
_FEWEST_CORRECTIONS, _MOST_CORRECTIONS = 2, 4
# A place is settled once two masks in a row have this Dice, and it has this share of the slices.
_SETTLED, _ENOUGH_SLICES = 0.9, 0.55
# Width and height of further views, over those of the whole image: its middle, and pictures that were squeezed.
_FURTHER_VIEWS = (0.6, 0.6), (0.55, 1.1), (1.1, 0.55)


def find_crop(whole: Roi, margin: float, locate: Callable[[Roi], Array], segment: Callable[[Roi, int], Array]) -> Roi:
    """`locate` gives the ventricle's probability in a view, and `segment` its mask in a crop, at the nth try."""
    best, most = whole, 0.0
    for ventricle in _proposals(whole, locate):
        steadiness = 0.0
        for look in range(_MOST_CORRECTIONS):
            if not ventricle.any() or (look >= _FEWEST_CORRECTIONS and steadiness >= _SETTLED):
                break
            before, ventricle = ventricle, segment(Roi.around(ventricle, margin), look)
            steadiness = dice(before, ventricle)
        share = float(ventricle.any((1, 2)).mean())
        if steadiness * share > most:
            best, most = Roi.around(ventricle, margin), steadiness * share
        if steadiness >= _SETTLED and share >= _ENOUGH_SLICES:
            break
    return best


def _proposals(whole: Roi, locate: Callable[[Roi], Array]) -> Iterator[Array]:
    def closer(ventricle: Array) -> Array:
        return one_ventricle(locate(Roi.around(ventricle, CLOSE_LOOK))) if ventricle.any() else ventricle

    yield (first := one_ventricle(chances := locate(whole)))
    yield closer(first)
    yield closer(one_ventricle(np.where(first.any(0), 0, chances)))
    for width, height in _FURTHER_VIEWS:
        yield closer(one_ventricle(locate(replace(whole, width=width * whole.width, height=height * whole.height))))
