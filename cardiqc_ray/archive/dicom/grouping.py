"""Decide which slices are one stack. Geometry decides; other attributes only split slices that compete for a plane.

Within each frame of reference, the steps are to find blocks of evenly spaced slices, to join blocks where one fills or
continues another, and to split stacks where two acquisitions share the planes. Then what is only a part or a copy of
another stack is set aside.

Blocks are joined if they tilt by 10° at most, and no slice is over a fifth of the spacing off its place. Rest and
stress are separated by heart rates over 30% apart, by a rise of 15% when three or more planes are acquired again, or by
their descriptions. Another whole acquisition is a second stack if its grid, sequence or format differs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np

from cardiqc_ray.archive.dicom.frames_of_reference import FramesOfReference
from cardiqc_ray.archive.dicom.planes import (
    MIN_PLANES,
    MOST_TILT_DEGREES,
    SAME_VIEW_DEGREES,
    by_plane,
    empty_places,
    is_even,
    precision_mm,
    rounding_mm,
    steps_beyond,
    usual_gap,
)
from cardiqc_ray.archive.dicom.slices import Slice, in_order_acquired, partition
from cardiqc_ray.archive.dicom.timing import by_heart_rate, is_at_stress

_EXTRA_SLICE = "an extra slice: a fuller stack covers the same heart"
_COPY = "a derived or lossy copy of another stack"


@dataclass(eq=False)
class Group:
    """The slices of one stack, repeats included. `extras` lie beside it, each with the reason why it isn't used."""

    slices: list[Slice]
    extras: dict[Slice, str] = field(default_factory=dict)
    stress: bool = False

    def __post_init__(self) -> None:
        self.planes, self.first = len(by_plane(self.slices)), self.slices[0]

    @property
    def is_named_stress(self) -> bool:
        return all(slice_.series.named_stress for slice_ in self.slices)


def group_slices(slices: Sequence[Slice], frames_of_reference: FramesOfReference) -> list[Group]:
    """Put every slice into one group, or among one group's extras. Under MIN_PLANES planes are no short-axis stack."""
    stacks = chain.from_iterable(map(_stacks, frames_of_reference.separate(slices)))
    groups = sorted(map(Group, stacks), key=lambda group: (-group.planes, _demerits(group.slices)))
    kept: list[Group] = []
    for group in groups:
        same_view = [other for other in groups if other.planes >= MIN_PLANES and _is_same_view(other, group)]
        group.stress = group.is_named_stress or any(
            is_at_stress(group.slices, other.slices, _is_whole(other.slices, group.slices))
            for other in same_view
            if other is not group and not other.is_named_stress
        )
        for other in kept:
            if other in same_view and (reason := _why_spare(group, other)):
                other.extras |= dict.fromkeys(group.slices, reason)
                break
        else:
            kept.append(group)
    return kept


def _is_same_view(group: Group, other: Group) -> bool:
    return group.first.degrees_to(other.first) <= SAME_VIEW_DEGREES


def _demerits(slices: list[Slice]) -> tuple[bool, ...]:
    return min(slice_.demerits for slice_ in slices)


def _why_spare(group: Group, fuller: Group) -> str | None:
    """Return why `group` isn't needed beside a `fuller` one of the same view, or None if it is needed."""
    if group.planes < MIN_PLANES:
        return _EXTRA_SLICE if group.first.degrees_to(fuller.first) <= MOST_TILT_DEGREES else None
    if not (steps_beyond(fuller.slices, group.slices) < 0.5).any():
        return None
    if _demerits(group.slices) > _demerits(fuller.slices):
        return _COPY
    return None if _is_whole(group.slices, fuller.slices) else _EXTRA_SLICE


def _is_whole(slices: list[Slice], stack: list[Slice]) -> bool:
    """Say whether `slices` cover the heart that `stack` covers, and don't just sample it."""
    heights, stack_heights = list(by_plane(slices)), list(by_plane(stack))
    enough = len(heights) >= max(MIN_PLANES, min(5, int(0.6 * len(stack_heights)) + 1))
    return enough and heights[-1] - heights[0] > 0.6 * (stack_heights[-1] - stack_heights[0])


def _stacks(slices: list[Slice]) -> list[list[Slice]]:
    blocks = [block for parallel in partition(slices, Slice.parallel_to) for block in _even_blocks(parallel)]
    blocks.sort(key=lambda block: -len(by_plane(block)))
    joined = []
    while blocks and len(by_plane(blocks[0])) >= MIN_PLANES:
        stack = blocks.pop(0)
        while block := next((other for fits in (_fills, _continues) for other in blocks if fits(stack, other)), None):
            blocks.remove(block)
            stack = stack + block
        joined.append(stack)
    joined += partition(list(chain(*blocks)), Slice.parallel_to)
    return [acquisition for stack in joined for acquisition in _acquisitions(stack)]


def _missing_indices(slices: list[Slice]) -> list[int] | None:
    """Return what `empty_places` does, but None for series that overlap, as two stacks half a gap apart do."""
    planes = by_plane(slices)
    overlapping = usual_gap(list(planes)) < 0.7 * min(slice_.series.thickness for slice_ in slices)
    return None if overlapping and len({slice_.series.uid for slice_ in slices}) > 1 else empty_places(planes)


def _even_blocks(parallel: list[Slice]) -> list[list[Slice]]:
    """Split parallel slices into evenly spaced blocks.

    They are one block if they make a grid. Otherwise the likeliest even row is taken out, again and again.
    """
    blocks: list[list[Slice]] = []
    while parallel and (count := len(by_plane(parallel))) >= MIN_PLANES:
        absent = _missing_indices(parallel)
        # A lone plane beyond a gap may be another scan, which `_continues` decides.
        if absent is not None and len(absent) <= 1 and not {1, count - 1}.intersection(absent):
            return [*blocks, parallel]
        ordered = in_order_acquired(parallel)
        # Slices that were acquired one after the other count most, since a scanner works through a block in order.
        row = max(_even_rows(ordered), key=lambda row: len(row) + 2 * sum(abs(a - b) == 1 for a, b in pairwise(row)))
        if len(row) < MIN_PLANES:
            break
        blocks.append([ordered[index] for index in row])
        parallel = [slice_ for slice_ in parallel if slice_ not in blocks[-1]]
    return blocks + [[slice_] for slice_ in parallel]


def _even_rows(ordered: list[Slice]) -> Iterator[list[int]]:
    """Yield rows of evenly spaced slices, as indices. Of a plane's repeats, a row takes the nearest in time."""
    heights, rounding = np.array([slice_.centre @ ordered[0].normal for slice_ in ordered]), rounding_mm(ordered)
    upwards = np.argsort(heights, kind="stable").tolist()
    yield []
    for first in upwards:
        for second in [index for index in upwards if heights[index] > heights[first] + 1][:6]:
            row = [first, second]
            while True:
                step = (heights[row[-1]] - heights[first]) / (len(row) - 1)
                near = np.abs(heights - heights[row[-1]] - step) <= min(precision_mm(step, rounding), step / 2)
                if not near.any():
                    break
                following = np.flatnonzero(near)
                row.append(int(following[np.abs(following - row[-1]).argmin()]))
            if len(row) >= MIN_PLANES:
                yield row


def _fills(stack: list[Slice], block: list[Slice]) -> bool:
    """Say whether the block lies on the stack's grid: on its planes, between them, or next to its ends."""
    if stack[0].degrees_to(block[0]) > MOST_TILT_DEGREES:
        return False
    if len(by_plane(stack + block)) == len(by_plane(stack)):
        return True
    absent = _missing_indices(stack + block)
    return absent is not None and len(absent) <= len(_missing_indices(stack) or ())


def _continues(stack: list[Slice], block: list[Slice]) -> bool:
    """Say whether the block is more of the same ventricle, though it isn't next on the stack's grid."""
    tilt = stack[0].degrees_to(block[0])
    if tilt > SAME_VIEW_DEGREES:
        return False
    beyond, heights = steps_beyond(stack, block), list(by_plane(block))
    nearest = float(beyond.min())
    if (beyond < 0.5).mean() > 0.5:
        return False
    if len(heights) >= MIN_PLANES and abs(usual_gap(heights) / usual_gap(list(by_plane(stack))) - 1) < 0.1:
        return tilt <= MOST_TILT_DEGREES or nearest <= 2.5
    if tilt > MOST_TILT_DEGREES or (nearest < 0.5 and len(heights) <= MIN_PLANES):
        return False
    on_grid = len(heights) == 1 and abs(nearest - round(nearest)) < 0.15
    return nearest <= 1.5 or (on_grid and any(slice_.plane[2:] == block[0].plane[2:] for slice_ in stack))


def _acquisitions(stack: list[Slice]) -> list[list[Slice]]:
    """Split a stack into rest and stress, and split off a whole acquisition of another sequence or format."""
    largest, others = _without_competitors(by_heart_rate(stack), between_too=True)
    if not others:
        largest, others = _without_competitors(partition(in_order_acquired(stack), _is_same_scan), between_too=False)
        if not (others and _is_whole(others, largest)):
            return [stack]
    return _acquisitions(largest) + _stacks(others)


def _is_same_scan(slice_: Slice, other: Slice) -> bool:
    alike = slice_.series.sequence.like(other.series.sequence) and len(slice_.frames) == len(other.frames)
    return alike and slice_.same_format(other)


def _without_competitors(kinds: list[list[Slice]], between_too: bool) -> tuple[list[Slice], list[Slice]]:
    """Return the largest kind of slices with the kinds that add planes to it, and the kinds that compete with it.

    With `between_too`, a kind also competes if it lies between the planes of a stack that is even without it.
    """
    largest, *rest = sorted(kinds, key=lambda kind: -len(by_plane(kind)))
    others: list[Slice] = []
    for kind in rest:
        heights = list(by_plane(largest))
        added = len(by_plane(largest + kind)) - len(heights)
        complete = between_too and len(heights) >= MIN_PLANES and is_even(heights, rounding_mm(largest))
        if 2 * added < len(by_plane(kind)) or (complete and (steps_beyond(largest, kind) < 0).mean() > 0.5):
            others += kind
        else:
            largest = largest + kind
    return largest, others
