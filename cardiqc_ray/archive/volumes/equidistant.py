"""Recover where the slices of an unevenly spaced volume lie, from the copy that dcm2niix resampled to even steps.

NIfTI can't state uneven steps, so the original's header repeats its first one. The copy, `NAME_Eq_1.nii`, runs from the
first slice to the last, and each of its slices is a linear blend of the two originals around it.
"""

import re

import numpy as np

from cardiqc_ray.core.types import Array

_COPY = re.compile(r"_Eq_1(?=\.nii(?:\.gz)?$)")
_PIXELS_COMPARED = 2**14
# A blend is exact but for rounding, so it leaves less than this share of the slice's variance unexplained.
_MOST_UNEXPLAINED_SHARE = 0.01


def original_name(name: str) -> str | None:
    """Return the name of the file that this one is an equidistant copy of, if it is named like one."""
    return _COPY.sub("", name) if _COPY.search(name) else None


def original_heights(original: Array, copy: Array, step_mm: float) -> tuple[float, ...]:
    """Return each original slice's distance in mm from the first, or nothing if `copy` isn't a blend of them."""
    count = len(original)
    if original.shape[1:] != copy.shape[1:] or not 2 < count <= len(copy):
        return ()
    stride = max(1, original[0].size // _PIXELS_COMPARED) | 1
    slices, blends = (volume.reshape(len(volume), -1)[:, ::stride].astype(float) for volume in (original, copy))
    slices, blends = slices - slices.mean(1, keepdims=True), blends - blends.mean(1, keepdims=True)
    changes, weights = np.diff(slices, axis=0), np.zeros((len(copy), count))
    for row, blend in zip(weights, blends, strict=True):
        offsets = blend - slices[:-1]
        shares = ((offsets * changes).sum(1) / np.maximum((changes**2).sum(1), 1e-12)).clip(0, 1)
        unexplained = ((offsets - shares[:, None] * changes) ** 2).sum(1)
        if not unexplained[below := int(unexplained.argmin())] <= _MOST_UNEXPLAINED_SHARE * (blend**2).sum():
            return ()
        row[below : below + 2] = 1 - shares[below], shares[below]
    # A blend's height is the same blend of the originals' heights, of which the two ends are known.
    known = step_mm * np.arange(len(copy))
    inner, _, rank, _ = np.linalg.lstsq(weights[:, 1:-1], known - weights[:, -1] * known[-1])
    heights = [0.0, *inner.tolist(), float(known[-1])]
    return tuple(heights) if rank == count - 2 and (np.diff(heights) > 0).all() else ()
