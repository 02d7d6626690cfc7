"""Parallel slices by height, and the parting of those that cover one heart twice."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.io.dicom.slices import Slice, in_order_acquired

MIN_PLANES = 3


def by_plane(slices: Sequence[Slice], normal: Array | None = None) -> dict[float, list[Slice]]:
    """Slices in order of acquisition, under the height of the first, with the heights ascending.

    Slices closer than a quarter of their thickness, or than 1 mm, are in one plane.
    """
    normal = slices[0].normal if normal is None else normal
    tolerance = max(1, min(one.series.thickness for one in slices) / 4)
    planes: dict[float, list[Slice]] = {}
    for one in in_order_acquired(slices):
        height = float(one.centre @ normal)
        planes.setdefault(next((known for known in planes if abs(known - height) < tolerance), height), []).append(one)
    return dict(sorted(planes.items()))


def is_even(heights: Sequence[float]) -> bool:
    gaps = np.diff(heights)
    return bool(len(gaps) and np.abs(gaps - gaps.mean()).max() <= max(0.15, 0.03 * gaps.mean()))


def usual_frames(slices: Sequence[Slice]) -> int:
    counts = Counter(len(one.frames) for one in slices)
    return max(counts, key=lambda frames: (counts[frames], frames))


def separate(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Part parallel slices into rival stacks: those that cover the same heart on different grids.

    A unit is a series of several planes or, where each slice is a series, one pass of such slices in one format.
    """
    series = defaultdict[object, list[Slice]](list)
    for one in slices:
        series[one.series.uid, one.series.number].append(one)
    units, formats = list[list[Slice]](), list[list[Slice]]()
    for members in series.values():
        if len(by_plane(members)) >= MIN_PLANES:
            units.append(members)
        elif same := next((known for known in formats if known[0].same_format(members[0])), None):
            same.extend(members)
        else:
            formats.append(members)
    units += [one_pass for members in formats for one_pass in _passes(members)]
    stacks: list[list[Slice]] = []
    for unit in sorted(units, key=lambda unit: -len(by_plane(unit))):
        for stack in stacks:
            if not _rivals(stack, unit):
                stack.extend(unit)
                break
        else:
            stacks.append(unit)
    return stacks


def _is_one_grid(slices: Sequence[Slice]) -> bool:
    """Even, and not so dense that the slices overlap, as two stacks half a gap apart would."""
    heights = list(by_plane(slices))
    return is_even(heights) and heights[1] - heights[0] >= 0.7 * slices[0].series.thickness


def _passes(slices: list[Slice]) -> list[list[Slice]]:
    if not _is_one_grid(slices):
        ordered = in_order_acquired(slices)
        for cut in range(MIN_PLANES, len(ordered) - MIN_PLANES + 1):
            if _is_one_grid(ordered[:cut]) and _is_one_grid(ordered[cut:]):
                return [ordered[:cut], ordered[cut:]]
    return [slices]


def _rivals(stack: list[Slice], unit: list[Slice]) -> bool:
    normal = stack[0].normal
    ours, theirs = list(by_plane(stack, normal)), list(by_plane(unit, normal))
    overlap = min(ours[-1], theirs[-1]) - max(ours[0], theirs[0])
    # A few slices acquired again can't stand as a stack. Nor can a part that leaves out half of the heart.
    if len(theirs) < MIN_PLANES or overlap <= 0.6 * (ours[-1] - ours[0]):
        return False
    alike = stack[0].same_format(unit[0]) and usual_frames(stack) == usual_frames(unit)
    return not (alike and (len(by_plane(stack + unit)) == len(ours) or _is_one_grid(stack + unit)))
