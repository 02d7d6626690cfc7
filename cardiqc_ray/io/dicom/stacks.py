"""From parallel slices to a stack with an exact geometry and timing. What has none is refused, with the cause."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.types import Array, Grid, Spacing
from cardiqc_ray.io.dicom.header import CLOCKS_IN_MS
from cardiqc_ray.io.dicom.rivals import MIN_PLANES, by_plane, is_even, usual_frames
from cardiqc_ray.io.dicom.slices import Slice
from cardiqc_ray.io.limits import check_size
from cardiqc_ray.io.nifti import grid_from_affine

_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_LONGEST_HEARTBEAT_MS = 2500
# A cine that lacks frames is still usable if it starts by ED and runs past ES.
_ED_BY_MS, _ES_BY_MS = 100, 450
_TILT = np.cos(np.radians(10))
Planes = dict[float, list[Slice]]


@dataclass
class Assembly:
    """`slices` ascend along their normal. `shifts` move each onto `grid`, in pixels (across, down).

    `dropped` gives the reason for each slice that isn't among them.
    """

    slices: list[Slice]
    grid: Grid
    shifts: list[list[float]]
    flags: set[str]
    dropped: dict[Slice, str]


def assemble(slices: Sequence[Slice], unused: Sequence[Slice]) -> Assembly:
    """`unused` are the exam's cine slices that joined no stack, the unreadable ones included."""
    model = max(slices, key=lambda one: sum(map(one.same_format, slices)))
    planes, frames = by_plane(slices, model.normal), usual_frames(slices)
    flags, dropped, chosen = set[str](), dict[Slice, str](), list[Slice]()
    for find in (_outliers, _off_grid):
        for height in find(planes):
            dropped |= dict.fromkeys(planes.pop(height), "an extra slice, off the grid of its stack")
            flags.add("extra_slices_ignored")
    _check_spacing(list(planes))
    for number, candidates in enumerate(planes.values(), 1):
        fitting = [one for one in candidates if one.same_format(model) and len(one.frames) == frames]
        if not fitting:
            where, latest = f"slice {number} of {len(planes)}", candidates[-1]
            if not latest.same_format(model):
                raise BadInput(f"mixed sizes: {where} differs from the others in matrix, pixel size or rotation")
            raise BadInput(f"missing frames: {where} has {len(latest.frames)} frames, and the others have {frames}")
        chosen.append(fitting[-1])
        best = candidates.index(fitting[-1])
        dropped |= dict.fromkeys(candidates[:best], "an earlier acquisition of a slice that was acquired again")
        dropped |= dict.fromkeys(candidates[best + 1 :], "a repeat of a slice, but incomplete or of another size")
        flags |= {"reacquired_slice"} if best else set()
        flags |= {"repeat_unusable"} if candidates[best + 1 :] else set()
    _check_ends(list(planes), model, unused)
    check_size(frames, len(chosen), *model.plane.shape)
    flags |= _timing_flags(chosen)
    grid, shifts = _grid(chosen, list(planes), model)
    flags |= {"realigned_slices"} if shifts.any() else set()
    flags |= {"lossy_compression"} if any(image.lossy for one in chosen for image in one.frames) else set()
    return Assembly(chosen, grid, shifts.tolist(), flags, dropped)


def _outliers(planes: Planes) -> list[float]:
    """A lone plane well beyond an even stack that is plainly another scan, such as a view of a valve."""
    heights = list(planes)
    for end, rest in ((heights[0], heights[1:]), (heights[-1], heights[-2::-1])):
        if len(rest) >= MIN_PLANES and is_even(sorted(rest)) and abs(end - rest[0]) > 1.5 * abs(rest[0] - rest[1]):
            stranger, steps = planes[end][0], (end - rest[0]) / (rest[0] - rest[1])
            series = {planes[height][0].series.uid for height in rest}
            apart = len(series) == 1 and stranger.series.uid not in series and abs(steps - round(steps)) > 0.1
            if apart or not stranger.same_format(planes[rest[0]][0]):
                return [end]
    return []


def _off_grid(planes: Planes) -> list[float]:
    """The few planes that, once dropped, leave an even stack with the same two ends."""
    heights = np.array(list(planes))
    if is_even(heights.tolist()):
        return []
    for count in range(len(heights) - 1, max(MIN_PLANES, int(np.ceil(0.8 * len(heights)))) - 1, -1):
        aims = np.linspace(heights[0], heights[-1], count)
        nearest = heights[np.abs(heights - aims[:, None]).argmin(1)].tolist()
        if is_even(nearest):
            return [height for height in planes if height not in nearest]
    return []


def _check_spacing(heights: list[float]) -> None:
    if not is_even(heights):
        gaps = np.diff(heights)
        multiples = gaps / gaps.min()
        cause = "missing slice" if np.allclose(multiples, multiples.round(), atol=0.05) else "uneven spacing"
        raise BadInput(f"{cause}: neighbouring slices are from {gaps.min():.1f} to {gaps.max():.1f} mm apart")


def _check_ends(heights: list[float], model: Slice, unused: Sequence[Slice]) -> None:
    """A slice lost from the middle shows in the spacing. One lost from an end shows only by what is left of it."""
    step = heights[1] - heights[0]
    for one in unused:
        height = one.centre @ model.normal
        if abs(one.normal @ model.normal) > _TILT and 0.6 < max(heights[0] - height, height - heights[-1]) / step < 1.4:
            raise BadInput("missing slice: the one beyond an end is corrupt, incomplete, tilted or of another sequence")


def _timing_flags(slices: list[Slice]) -> set[str]:
    """Frames pair up by rank, since each slice has its own heart rate. That needs the same frames in all."""
    frames = len(slices[0].frames)
    if frames == 1:
        return set()
    for number, one in enumerate(slices, 1):
        if not np.diff(one.times).all():
            raise BadInput(f"the frames of slice {number} can't be ordered: TriggerTime is missing or repeated")
    times = np.array([one.times for one in slices])
    steps = np.median(np.diff(times), axis=1)
    holes = np.diff(times) > 1.6 * steps[:, None]
    lacking = holes.any() or frames < slices[0].series.frames_planned
    flags = {"missing_frames"} if lacking else set()
    if any(one.clock not in CLOCKS_IN_MS for one in slices):
        flags.add("no_trigger_times")
    elif np.ptp(times, axis=1).max() > _LONGEST_HEARTBEAT_MS:
        raise BadInput("the frames span several heartbeats, as in perfusion or real-time imaging")
    elif (holes != holes[0]).any() or np.ptp(times[:, 0] / steps) > 0.7:
        raise BadInput("missing frames: the slices lack different parts of the heartbeat")
    elif lacking and frames > 2 and (times[:, 0].min() > _ED_BY_MS or times[:, -1].max() < _ES_BY_MS):
        raise BadInput("missing frames: too little of the heartbeat is left to find ED and ES")
    return flags


def _grid(slices: list[Slice], heights: list[float], model: Slice) -> tuple[Grid, Array]:
    """The slices' corners lie on a line, which may lean. Where they don't, the odd ones are moved onto it."""
    orientation, _, (row_mm, column_mm), _ = model.plane
    axes, normal, pixel = np.reshape(orientation, (2, 3)), model.normal, np.array([column_mm, row_mm])
    # Stored directions are rounded, so they are only nearly at right angles: solve rather than project.
    sideways = np.linalg.solve(np.vstack([axes, normal]).T, np.transpose([one.plane.position for one in slices])).T[
        :, :2
    ]
    line = np.linspace(sideways[0], sideways[-1], len(slices))
    if np.abs((sideways - line) / pixel).max() > 0.5:
        line = np.tile(np.median(sideways, axis=0), (len(slices), 1))
    shifts = (sideways - line) / pixel
    shifts[np.abs(shifts).max(1) <= 0.5] = 0
    distance = (heights[-1] - heights[0]) / (len(slices) - 1)
    affine = np.eye(4)
    affine[:3, :2] = axes.T * pixel
    affine[:3, 2] = (line[1] - line[0]) @ axes + distance * normal
    affine[:3, 3] = line[0] @ axes + heights[0] * normal
    return grid_from_affine(_LPS_TO_RAS @ affine, Spacing(round(distance, 4), row_mm, column_mm)), shifts
