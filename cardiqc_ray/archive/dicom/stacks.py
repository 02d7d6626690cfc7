"""From a group of slices to a stack with one geometry and timing. What has none is refused, with the cause.

Of repeats in a plane the best is used: of the stack's sequence, complete, in its format, original, lossless, and then
the latest. One missing middle slice is interpolated, but a damaged end slice fails the stack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardiqc_ray.archive.dicom.placing import place_slices
from cardiqc_ray.archive.dicom.planes import (
    MIN_PLANES,
    MOST_TILT_DEGREES,
    Planes,
    by_plane,
    empty_places,
    is_even,
    rounding_mm,
)
from cardiqc_ray.archive.dicom.slices import Slice
from cardiqc_ray.archive.dicom.timing import Frames, align_frames, usual_frames
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.limits import check_size
from cardiqc_ray.core.manifest import Move
from cardiqc_ray.core.types import Grid

_EARLIER = "an earlier acquisition of a slice that was acquired again"
_UNUSABLE = "a repeat of a slice, but incomplete or of another size"
_COPY = "a derived or lossy copy of another image"
# A slice with under this share of the usual frames, or with as many too many, can't be used.
_LEAST_FRAMES = 2 / 3


class Column(NamedTuple):
    """One slice of a stack."""

    frames: Frames
    move: Move | None = None


@dataclass
class Assembly:
    """`columns` ascend along the normal of `model`, whose format is the stack's.

    `dropped` gives the reason for each slice that isn't among them.
    """

    columns: list[Column]
    model: Slice
    grid: Grid
    flags: set[str]
    dropped: dict[Slice, str]


def model_of(slices: Sequence[Slice]) -> Slice:
    """A slice of the commonest sequence and format, or of the smallest matrix among equally common ones."""
    best = min(one.demerits for one in slices)

    def merits(one: Slice) -> tuple[int, ...]:
        alike = sum(one.series.sequence.like(other.series.sequence) for other in slices)
        return alike, sum(map(one.same_format, slices)), -one.plane.shape[0] * one.plane.shape[1]

    return max((one for one in slices if one.demerits == best), key=merits)


def assemble(slices: Sequence[Slice], remains: Sequence[Slice], most_gaps: int) -> Assembly:
    """`remains` are what is left of slices that joined no stack, such as unreadable ones."""
    model, frames = model_of(slices), usual_frames(slices)
    if (tilt := max(map(model.degrees_to, slices))) > MOST_TILT_DEGREES:
        raise BadInput(f"tilted slices: a part of the stack lies at {tilt:.0f}° to the rest")
    planes, chosen, dropped = _planes(slices, model), Planes(), dict[Slice, str]()
    for number, (height, candidates) in enumerate(planes.items(), 1):
        if usable := [one for one in candidates if _LEAST_FRAMES <= len(one.frames) / frames <= 1 / _LEAST_FRAMES]:
            best = min(reversed(usable), key=lambda one: (_misfit(one, model, frames), one.demerits))
            chosen[height] = [best]
            dropped |= {one: _why_dropped(one, best, candidates) for one in candidates if one is not best}
        elif 1 < number < len(planes) and len(planes) > MIN_PLANES and len(chosen) + most_gaps >= number:
            dropped |= dict.fromkeys(candidates, "a slice that lacks too many of its frames")
        else:
            count = len(candidates[-1].frames)
            raise BadInput(
                f"missing frames: slice {number} of {len(planes)} has {count} frames, and the others have {frames}"
            )
    gaps = _check_spacing(chosen, most_gaps if len(chosen) > MIN_PLANES else 0)
    heights, used = list(chosen), [one for (one,) in chosen.values()]
    indices = [index for index in range(len(used) + len(gaps)) if index not in gaps]
    _check_ends(heights, (heights[-1] - heights[0]) / indices[-1], model, remains)
    check_size(frames, indices[-1] + 1, *model.plane.shape)
    images, flags = align_frames(used)
    grid, moves = place_slices(used, np.array(indices), heights, model)
    columns = list(map(Column, images, moves))
    for gap in gaps:
        columns.insert(gap, Column([None] * len(images[0])))
    found = {
        "missing_slice": bool(gaps),
        "reacquired_slice": _EARLIER in dropped.values(),
        "repeat_unusable": _UNUSABLE in dropped.values(),
        "realigned_slices": any(moves),
        "lossy_compression": any(image.lossy for one in used for image in one.frames),
    }
    return Assembly(columns, model, grid, flags | {flag for flag, raised in found.items() if raised}, dropped)


def _planes(slices: Sequence[Slice], model: Slice) -> Planes:
    """Planes that tilt have no one distance. It counts between their centres, unless only their corners are even."""
    centres = by_plane(slices, model.normal)
    if max(map(model.degrees_to, slices)) > 0.1 and not is_even(list(centres), rounding_mm(slices)):
        corners = by_plane(slices, model.normal, at_corner=True)
        if is_even(list(corners), rounding_mm(slices)):
            return corners
    return centres


def _misfit(one: Slice, model: Slice, frames: int) -> tuple[bool, ...]:
    return not one.series.sequence.like(model.series.sequence), len(one.frames) != frames, not one.same_format(model)


def _why_dropped(one: Slice, best: Slice, in_order: list[Slice]) -> str:
    if one.demerits > best.demerits:
        return _COPY
    return _EARLIER if in_order.index(one) < in_order.index(best) else _UNUSABLE


def _check_spacing(planes: Planes, most_gaps: int) -> list[int]:
    """The indices of the missing slices, if they are few enough."""
    absent = empty_places(planes)
    if absent is None or len(absent) > most_gaps:
        gaps, cause = np.diff(list(planes)), "uneven spacing" if absent is None else "missing slices"
        raise BadInput(f"{cause}: neighbouring slices are from {gaps.min():.1f} to {gaps.max():.1f} mm apart")
    return absent


def _check_ends(heights: list[float], step: float, model: Slice, remains: Sequence[Slice]) -> None:
    """A slice lost from the middle shows in the spacing. One lost from an end shows only by what is left of it."""
    for one in remains:
        height = one.centre @ model.normal
        beyond = max(heights[0] - height, height - heights[-1]) / step
        if one.degrees_to(model) <= MOST_TILT_DEGREES and 0.6 < beyond < 1.4:
            raise BadInput("missing slice: the one beyond an end is corrupt or incomplete")
