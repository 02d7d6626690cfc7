"""Tell reference masks from images. The pixels decide; a name only settles close calls."""

import re

import numpy as np

from cardiqc_ray.core.types import Array

_MAX_LABELS = 16
_MASK_WORD = re.compile(
    r"(?<![a-z])(gt|masks?|labels?(tr|ts)?|segs?|segmentations?|contours?|annotations?|ground.?truth)(?![a-z])", re.I
)


def named_like_mask(name: str) -> bool:
    return bool(_MASK_WORD.search(name))


def is_mask(pixels: Array, name: str) -> bool:
    """Say whether pixels are a mask, which has only a few distinct values.

    If the file is named like a mask, a single value is enough, and so is a flat background with little beside it (a
    mask that was resized or saved as JPEG).
    """
    thinned = pixels.ravel("K")[:: max(1, pixels.size // 20_000) | 1]
    values, counts = np.unique(thinned, return_counts=True)
    if named_like_mask(name):
        commonest = np.sort(counts)[::-1]
        if commonest[0] > 0.5 * thinned.size and commonest[:_MAX_LABELS].sum() > 0.985 * thinned.size:
            return True
    if len(values) > _MAX_LABELS:
        return False
    values = np.unique(pixels)
    return 1 < len(values) <= _MAX_LABELS and bool(np.isfinite(values).all())
