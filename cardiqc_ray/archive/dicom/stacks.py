"""Turn a group of slices into a stack with one geometry and timing, or refuse it and say why.

Of the repeats in a plane the best is used: of the stack's sequence, complete, in its format, original, lossless, and
then the latest. One missing middle slice is interpolated, but a damaged end slice fails the stack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardiqc_ray.archive.dicom.placing import has_conflicting_spacing, place_slices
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
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.limits import check_size
from cardiqc_ray.core.manifest import Move
from cardiqc_ray.core.types import Grid
from cardiqc_ray.core.wording import Worded

# A slice with under this share of the usual frames, or with as many too many, can't be used.
_MIN_FRAMES_SHARE = 2 / 3


class Dropped(Worded):
    """Why a slice of a group isn't in its stack."""

    EARLIER = "earlier", "an earlier acquisition of a slice that was acquired again"
    UNUSABLE = "unusable", "a repeat of a slice, but incomplete or of another size"
    COPY = "copy", "a derived or lossy copy of another image"
    INCOMPLETE = "incomplete", "a slice that lacks too many of its frames"


class Column(NamedTuple):
    """One slice of a stack: its image in each frame, and how those are moved onto the stack's grid."""

    frames: Frames
    move: Move | None = None


@dataclass
class AssembledStack:
    """A stack whose `columns` ascend along the normal of the `typical` slice, whose format they take."""

    columns: list[Column]
    typical: Slice
    grid: Grid
    flags: set[Flag]
    dropped: dict[Slice, Dropped]


def typical_slice(slices: Sequence[Slice]) -> Slice:
    """Return a slice of the commonest sequence and format, and of the smallest matrix among equally common ones."""
    best = min(slice_.demerits for slice_ in slices)

    def merits(slice_: Slice) -> tuple[int, ...]:
        alike = sum(slice_.series.sequence.like(other.series.sequence) for other in slices)
        return alike, sum(map(slice_.same_format, slices)), -slice_.plane.shape[0] * slice_.plane.shape[1]

    return max((slice_ for slice_ in slices if slice_.demerits == best), key=merits)


def assemble_stack(slices: Sequence[Slice], remains: Sequence[Slice], most_gaps: int) -> AssembledStack:
    """Assemble one stack. `remains` are what is left of slices that joined no stack, such as unreadable ones."""
    typical, frames = typical_slice(slices), usual_frames(slices)
    if (tilt := max(map(typical.degrees_to, slices))) > MOST_TILT_DEGREES:
        raise BadInput(f"tilted slices: a part of the stack lies at {tilt:.0f}° to the rest")
    planes, chosen, dropped = _planes(slices, typical), Planes(), dict[Slice, Dropped]()
    for number, (height, candidates) in enumerate(planes.items(), 1):
        if usable := [slice_ for slice_ in candidates if _has_usual_length(slice_, frames)]:
            best = min(reversed(usable), key=lambda slice_: (_misfit(slice_, typical, frames), slice_.demerits))
            chosen[height] = [best]
            dropped |= {slice_: _why_dropped(slice_, best, candidates) for slice_ in candidates if slice_ is not best}
        elif 1 < number < len(planes) and len(planes) > MIN_PLANES and len(chosen) + most_gaps >= number:
            dropped |= dict.fromkeys(candidates, Dropped.INCOMPLETE)
        else:
            count = len(candidates[-1].frames)
            raise BadInput(
                f"missing frames: slice {number} of {len(planes)} has {count} frames, and the others have {frames}"
            )
    gaps = _check_spacing(chosen, most_gaps if len(chosen) > MIN_PLANES else 0) if len(chosen) > 1 else []
    heights, used = list(chosen), [slice_ for (slice_,) in chosen.values()]
    indices = [index for index in range(len(used) + len(gaps)) if index not in gaps]
    if len(chosen) > 1:
        _check_ends(heights, (heights[-1] - heights[0]) / indices[-1], typical, remains)
    check_size(frames, indices[-1] + 1, *typical.plane.shape)
    images, flags = align_frames(used)
    grid, moves = place_slices(used, np.array(indices), heights, typical)
    columns = list(map(Column, images, moves))
    for gap in gaps:
        columns.insert(gap, Column([None] * len(images[0])))
    found = {
        Flag.CONFLICTING_SPACING: any(map(has_conflicting_spacing, used)),
        Flag.MISSING_SLICE: bool(gaps),
        Flag.REACQUIRED_SLICE: Dropped.EARLIER in dropped.values(),
        Flag.REPEAT_UNUSABLE: Dropped.UNUSABLE in dropped.values(),
        Flag.REALIGNED_SLICES: any(moves),
        Flag.LOSSY_COMPRESSION: any(image.lossy for slice_ in used for image in slice_.frames),
    }
    return AssembledStack(columns, typical, grid, flags | {flag for flag, raised in found.items() if raised}, dropped)


def _planes(slices: Sequence[Slice], typical: Slice) -> Planes:
    """Sort slices into planes by their centres' heights, or by their corners' if they tilt and only those are even."""
    centres = by_plane(slices, typical.normal)
    if max(map(typical.degrees_to, slices)) > 0.1 and not is_even(list(centres), rounding_mm(slices)):
        corners = by_plane(slices, typical.normal, at_corner=True)
        if is_even(list(corners), rounding_mm(slices)):
            return corners
    return centres


def _has_usual_length(slice_: Slice, frames: int) -> bool:
    return _MIN_FRAMES_SHARE <= len(slice_.frames) / frames <= 1 / _MIN_FRAMES_SHARE


def _misfit(slice_: Slice, typical: Slice, frames: int) -> tuple[bool, ...]:
    return (
        not slice_.series.sequence.like(typical.series.sequence),
        len(slice_.frames) != frames,
        not slice_.same_format(typical),
    )


def _why_dropped(slice_: Slice, best: Slice, in_order: list[Slice]) -> Dropped:
    if slice_.demerits > best.demerits:
        return Dropped.COPY
    return Dropped.EARLIER if in_order.index(slice_) < in_order.index(best) else Dropped.UNUSABLE


def _check_spacing(planes: Planes, most_gaps: int) -> list[int]:
    """Return the indices of the missing slices. Refuse the stack if they are too many, or its spacing is uneven."""
    absent = empty_places(planes)
    if absent is None or len(absent) > most_gaps:
        gaps, cause = np.diff(list(planes)), "uneven spacing" if absent is None else "missing slices"
        raise BadInput(f"{cause}: neighbouring slices are from {gaps.min():.1f} to {gaps.max():.1f} mm apart")
    return absent


def _check_ends(heights: list[float], step: float, typical: Slice, remains: Sequence[Slice]) -> None:
    """Refuse a stack that has lost an end slice. That doesn't show in the spacing, but only by the slice's remains."""
    for slice_ in remains:
        height = slice_.centre @ typical.normal
        beyond = max(heights[0] - height, height - heights[-1]) / step
        if slice_.degrees_to(typical) <= MOST_TILT_DEGREES and 0.6 < beyond < 1.4:
            raise BadInput("missing slice: the one beyond an end is corrupt or incomplete")
