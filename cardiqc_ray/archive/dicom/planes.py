"""Sort slices by their height along the normal, and check whether those heights make a grid."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.archive.dicom.slices import MOST_REPEATS, Slice, in_order_acquired, partition
from cardiqc_ray.core.limits import MAX_SLICES
from cardiqc_ray.core.types import Array

# A short-axis stack has at least this many.
MIN_PLANES = 3
# A cut through the ventricle at this angle is 1.5% too large.
MOST_TILT_DEGREES = 10
# Planes that are further apart in direction than this are different views.
SAME_VIEW_DEGREES = 20
# The share of the spacing by which a slice may lie off its place. The volume is then off by about 1%.
_MOST_OFF_GRID_SHARE = 0.2
# Two positions that are rounded to whole mm may each be off by half the diagonal of a 1 mm cube.
_ROUNDING_MM = 1.75
Planes = dict[float, list[Slice]]


def by_plane(slices: Sequence[Slice], normal: Array | None = None, at_corner: bool = False) -> Planes:
    """Map each plane's height, ascending, to its slices in order of acquisition.

    The height is that of the first slice's centre, or with `at_corner` of its corner. Slices that are closer than a
    quarter of their thickness, or than 1 mm, are in one plane.
    """
    normal = slices[0].normal if normal is None else normal
    tolerance = max(1, min(slice_.series.thickness for slice_ in slices) / 4)
    planes: Planes = {}
    for slice_ in in_order_acquired(slices):
        height = float((slice_.plane.position if at_corner else slice_.centre) @ normal)
        planes.setdefault(next((known for known in planes if abs(known - height) < tolerance), height), []).append(
            slice_
        )
    return dict(sorted(planes.items()))


def rounding_mm(slices: Sequence[Slice]) -> float:
    """Return how far a distance between these slices may be off because their positions were rounded."""
    return _ROUNDING_MM if all(mm.is_integer() for slice_ in slices for mm in slice_.plane.position) else 0


def precision_mm(step: float, rounding: float) -> float:
    """Return how far the gaps within one planned block of slices may differ."""
    return max(0.15, 0.03 * step, rounding)


def usual_gap(heights: Sequence[float]) -> float:
    """Return the lower median of the gaps between heights, which a missing slice doesn't lengthen."""
    return float(np.sort(np.diff(heights))[(len(heights) - 2) // 2])


def steps_beyond(stack: Sequence[Slice], slices: Sequence[Slice]) -> Array:
    """Return how many slice spacings each plane of `slices` lies beyond the stack's nearer end; negative inside it."""
    stack_heights, heights = list(by_plane(stack)), np.array(list(by_plane(slices, stack[0].normal)))
    return np.maximum(stack_heights[0] - heights, heights - stack_heights[-1]) / usual_gap(stack_heights)


def covers(stack: Sequence[Slice], slices: Sequence[Slice]) -> bool:
    """Say whether each of `slices` lies just where one of the stack's does."""
    return all(any(a.parallel_to(b) and np.allclose(a.centre, b.centre, atol=1) for a in stack) for b in slices)


def slices_of_volumes(slices: Sequence[Slice], thinnest_mm: float) -> list[Slice]:
    """Return the slices of the series that have many parallel planes, which lie closer than `thinnest_mm`."""
    in_volumes = list[Slice]()
    for parallel in partition(slices, lambda a, b: a.series.uid == b.series.uid and a.parallel_to(b)):
        heights = np.unique([round(float(slice_.centre @ parallel[0].normal), 1) for slice_ in parallel])
        if len(heights) > MOST_REPEATS and np.diff(heights).mean() < thinnest_mm:
            in_volumes += parallel
    return in_volumes


def is_even(heights: Sequence[float], rounding: float = 0) -> bool:
    gaps = np.diff(heights)
    return bool(len(gaps) and np.abs(gaps - gaps.mean()).max() <= precision_mm(gaps.mean(), rounding))


def empty_places(planes: Planes) -> list[int] | None:
    """Return the indices without a plane on an even grid from the first to the last, or None if no grid fits."""
    heights = np.array(list(planes))
    steps = np.round(np.diff(heights) / usual_gap(list(planes))).astype(int)
    if steps.max() > MAX_SLICES:
        return None
    indices = np.concatenate([[0], steps.cumsum()])
    step = (heights[-1] - heights[0]) / indices[-1]
    tolerance = max(
        _MOST_OFF_GRID_SHARE * step, rounding_mm([slice_ for members in planes.values() for slice_ in members])
    )
    if not steps.all() or np.abs(heights - heights[0] - step * indices).max() > tolerance:
        return None
    return sorted(set(range(indices[-1])).difference(indices.tolist()))
