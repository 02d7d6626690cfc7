"""Knowing a patient again in a copy that was renamed, resized, rescaled, flipped or saved in another format."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.infarct.preparation import grey_levels
from cardiqc_ray.methods.orientation import VIEWS

_SIDE = 16
# Copies of one EMIDEC scan differ by up to 0.07, and different patients by 0.42 or more.
_MOST_DIFFERENT = 0.2


def likeness(volume: Array) -> str:
    """The number of slices, and whether each cell of the mean slice is brighter than those around it."""
    cells = cv2.resize(grey_levels(volume, None).mean(0), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return f"{len(volume)}:{np.packbits(cells > cv2.blur(cells, (3, 3)) + 0.5).tobytes().hex()}"


def difference(one: str, other: str) -> float:
    """Of the cells that are bright in either, the share that isn't in both, in the orientation that fits best."""
    (slices, first), (other_slices, second) = (mark.split(":") for mark in (one, other))
    if slices != other_slices:
        return 1.0
    ours, theirs = (
        np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8)).reshape(_SIDE, _SIDE) for bits in (first, second)
    )
    return min(
        float((ours ^ turned).sum() / max((ours | turned).sum(), 1)) for turned in (v.apply(theirs) for v in VIEWS)
    )


def alike(one: str, other: str) -> bool:
    return difference(one, other) <= _MOST_DIFFERENT
