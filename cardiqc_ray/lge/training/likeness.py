"""Recognises a stack in a copy that was renamed, resized, rescaled, flipped or cut down to fewer slices."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.methods.orientation import VIEWS

_CELLS_ACROSS = 16
# Resized copies of an EMIDEC scan differ by up to 0.03, and different patients by 0.35 or more.
_MAX_DIFFERENCE = 0.15


def likeness(volume: Array) -> str:
    """Encode in hex, for each slice, which of its cells are brighter than those around them. Bundles store this."""
    slices = (
        cv2.resize(image, (_CELLS_ACROSS, _CELLS_ACROSS), interpolation=cv2.INTER_AREA)
        for image in grey_levels(volume, None)
    )
    return np.packbits([cells > cv2.blur(cells, (3, 3)) + 0.5 for cells in slices]).tobytes().hex()


def difference(first: str, second: str) -> float:
    """Compare the shorter stack's middle slice with the closest slice of the other, in the orientation that fits best.

    The result is the share of the cells that are bright in either slice but not in both.
    """
    shorter, longer = (
        np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8)).reshape(-1, _CELLS_ACROSS, _CELLS_ACROSS)
        for bits in sorted((first, second), key=len)
    )
    sought = np.stack([view.apply(shorter[len(shorter) // 2]) for view in VIEWS])[:, None]
    return float(1 - ((sought & longer).sum((2, 3)) / np.maximum((sought | longer).sum((2, 3)), 1)).max())


def alike(first: str, second: str) -> bool:
    return difference(first, second) <= _MAX_DIFFERENCE
