"""From parallel slices to stacks with an exact geometry. What has none is refused, with the cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.types import Array, Grid, Spacing
from cardiqc_ray.io.dicom.slices import SAME_PLANE_MM, Slice
from cardiqc_ray.io.limits import check_size
from cardiqc_ray.io.nifti import grid_from_affine

MIN_PLANES = 3
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_LONGEST_HEARTBEAT_MS = 2500


@dataclass
class Assembly:
    """`slices` ascend along their normal. `dropped` gives the reason for each slice that isn't among them."""

    slices: list[Slice]
    grid: Grid
    flags: list[str] = field(default_factory=list)
    dropped: dict[Slice, str] = field(default_factory=dict)


def by_plane(slices: Sequence[Slice], normal: Array | None = None) -> dict[float, list[Slice]]:
    """Parallel slices, grouped by their height along the normal, in ascending order."""
    normal = slices[0].normal if normal is None else normal
    heights = {one: float(one.centre @ normal) for one in slices}
    planes: dict[float, list[Slice]] = {}
    for one in sorted(slices, key=heights.__getitem__):
        last = next(reversed(planes), -np.inf)
        planes.setdefault(last if heights[one] - last < SAME_PLANE_MM else heights[one], []).append(one)
    return planes


def _is_even(heights: Sequence[float]) -> bool:
    gaps = np.diff(heights)
    return bool(len(gaps) and np.abs(gaps - gaps.mean()).max() <= max(0.15, 0.03 * gaps.mean()))


def separate(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Part parallel slices into rival stacks: those that cover the same heart on different grids.

    A unit is a series of several planes or, where each slice is a series, all such slices of one format.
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
    stacks: list[list[Slice]] = []
    for unit in sorted(units + formats, key=lambda unit: -len(by_plane(unit))):
        for stack in stacks:
            if not _rivals(stack, unit):
                stack.extend(unit)
                break
        else:
            stacks.append(unit)
    return stacks


def _rivals(stack: list[Slice], unit: list[Slice]) -> bool:
    normal = stack[0].normal
    ours, theirs = list(by_plane(stack, normal)), list(by_plane(unit, normal))
    overlap = min(ours[-1], theirs[-1]) - max(ours[0], theirs[0])
    # A few slices acquired again can't stand as a stack. Nor can a part that leaves out half of the heart.
    if len(theirs) < MIN_PLANES or overlap <= 0.6 * (ours[-1] - ours[0]):
        return False
    alike = stack[0].same_format(unit[0]) and _usual_frames(stack) == _usual_frames(unit)
    return not (alike and _is_even(list(by_plane(stack + unit, normal))))


def _usual_frames(slices: Sequence[Slice]) -> int:
    counts = Counter(len(one.frames) for one in slices)
    return max(counts, key=lambda frames: (counts[frames], frames))


def assemble(slices: Sequence[Slice]) -> Assembly:
    """`slices` begin with the unit that sets the format."""
    model = max(slices, key=lambda one: sum(map(one.same_format, slices)))
    planes, frames = by_plane(slices, model.normal), _usual_frames(slices)
    flags, dropped, chosen = set[str](), dict[Slice, str](), list[Slice]()
    for height in _off_grid(planes):
        dropped |= dict.fromkeys(planes.pop(height), "an extra slice that lies between those of its stack")
        flags.add("extra_slices_ignored")
    _check_spacing(list(planes))
    for number, candidates in enumerate(planes.values(), 1):
        latest = max(candidates, key=lambda one: one.when)
        fitting = [one for one in candidates if one.same_format(model) and len(one.frames) == frames]
        if not fitting:
            where = f"slice {number} of {len(planes)}"
            if not latest.same_format(model):
                raise BadInput(f"mixed sizes: {where} differs from the others in matrix, pixel size or rotation")
            raise BadInput(f"missing frames: {where} has {len(latest.frames)} frames, and the others have {frames}")
        chosen.append(best := max(fitting, key=lambda one: one.when))
        for other in candidates:
            if other.when > best.when:
                dropped[other] = "a later acquisition of a slice, but incomplete or of another size"
                flags.add("repeat_unusable")
            elif other is not best:
                dropped[other] = "an earlier acquisition of a slice that was acquired again"
                flags.add("reacquired_slice")
    check_size(frames, len(chosen), *model.plane.shape)
    flags.update(_timing_flags(chosen))
    if any(image.lossy for one in chosen for image in one.frames):
        flags.add("lossy_compression")
    return Assembly(chosen, _grid(chosen), sorted(flags), dropped)


def _off_grid(planes: dict[float, list[Slice]]) -> list[float]:
    """The few planes that, once dropped, leave an even stack with the same two ends."""
    heights = list(planes)
    if _is_even(heights):
        return []
    for count in range(len(heights) - 1, max(MIN_PLANES, int(np.ceil(0.8 * len(heights)))) - 1, -1):
        nearest = {min(heights, key=lambda h: abs(h - aim)) for aim in np.linspace(heights[0], heights[-1], count)}
        if len(nearest) == count and _is_even(sorted(nearest)):
            return [height for height in heights if height not in nearest]
    return []


def _check_spacing(heights: list[float]) -> None:
    if not _is_even(heights):
        gaps = np.diff(heights)
        multiples = gaps / gaps.min()
        cause = "missing slice" if np.allclose(multiples, multiples.round(), atol=0.05) else "uneven spacing"
        raise BadInput(f"{cause}: neighbouring slices are from {gaps.min():.1f} to {gaps.max():.1f} mm apart")


def _timing_flags(slices: list[Slice]) -> list[str]:
    """Frames pair up by rank, since each slice has its own heart rate. That needs the same frames in all."""
    if len(slices[0].frames) == 1:
        return []
    holes = set()
    for number, one in enumerate(slices, 1):
        times = [image.time for image in one.frames if image.time is not None]
        if len(times) < len(one.frames) or any(a == b for a, b in pairwise(times)):
            raise BadInput(f"the frames of slice {number} can't be ordered: TriggerTime is missing or repeated")
        if times[-1] - times[0] > _LONGEST_HEARTBEAT_MS:
            raise BadInput("the frames span several heartbeats, as in perfusion or real-time imaging")
        steps = np.diff(times)
        holes.add(tuple(np.flatnonzero(steps > 1.6 * np.median(steps)).tolist()))
    if len(holes) > 1:
        raise BadInput("missing frames: the slices lack different parts of the heartbeat")
    lacking = any(holes) or len(slices[0].frames) < slices[0].series.frames_planned
    return ["missing_frames"] if lacking else []


def _grid(slices: list[Slice]) -> Grid:
    orientation, _, (row_mm, column_mm), _ = slices[0].plane
    corners = np.array([one.plane.position for one in slices])
    step = (corners[-1] - corners[0]) / (len(slices) - 1)
    drift = corners - (corners[0] + np.arange(len(slices))[:, None] * step)
    normal = slices[0].normal
    sideways = np.linalg.norm(drift - np.outer(drift @ normal, normal), axis=1).max()
    if sideways > max(row_mm, column_mm):
        raise BadInput(f"the slices' fields of view are shifted against each other, by up to {sideways:.1f} mm")
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [np.multiply(orientation[:3], column_mm), np.multiply(orientation[3:], row_mm), step, corners[0]]
    )
    return grid_from_affine(_LPS_TO_RAS @ affine, Spacing(round(abs(float(step @ normal)), 4), row_mm, column_mm))
