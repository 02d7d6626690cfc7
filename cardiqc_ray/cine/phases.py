"""Finding a cine's ED and ES from the size of its cavity."""

from collections.abc import Callable, Sequence

import numpy as np

from cardiqc_ray.core.types import Array, Phase

# With fewer frames, a real beat changes too much from one to the next to tell a spike from it.
_FRAMES_TO_DESPIKE = 12
# An area is a spike if it is further than this share of the slice's largest from the median with its neighbours.
_SPIKE_SHARE = 0.2
_COARSE_STEPS = 6
# ED and ES are found on this many slices, those with the largest cavity.
SEARCHED_SLICES = 7


def coarse_frames(count: int) -> list[int]:
    """List the frames at which the search for ED and ES starts.

    They are spread evenly through the beat, and include its last frame. In a short cine they are all the frames.
    """
    if count < _FRAMES_TO_DESPIKE:
        return list(range(count))
    return [*(step * count // _COARSE_STEPS for step in range(_COARSE_STEPS)), count - 1]


def search_curve(areas_in: Callable[[Sequence[int]], Array], count: int) -> Array:
    """Estimate the `cavity_curve` of `count` frames, asking `areas_in` for the areas (frame, slice) of only some.

    After the coarse frames it asks for those beside the fullest, the emptiest and the fullest before the steepest
    fall, until all have known neighbours. The other frames are interpolated.
    """
    known, wanted = dict[int, Array](), coarse_frames(count)
    while wanted:
        known.update(zip(wanted, areas_in(wanted), strict=True))
        frames = sorted(known)
        columns = np.array([known[frame] for frame in frames]).T
        curve = cavity_curve(np.array([np.interp(np.arange(count), frames, column) for column in columns]).T)
        before = _before_the_fall(curve)
        peak = max(before, key=curve.__getitem__)
        beside = {(frame + step) % count for frame in (*find_phases(curve).values(), peak) for step in (-1, 0, 1)}
        if peak != before[-1]:  # The atrial kick can lie unseen between diastasis and the fall.
            beside.add(before[len(before) // 2])
        wanted = sorted(beside - known.keys())
    return curve


def _before_the_fall(curve: Array) -> list[int]:
    """List the frames, both ends included, of the coarse step before the one in which the cavity shrinks most."""
    count = len(curve)
    starts = np.arange(_COARSE_STEPS) * count // _COARSE_STEPS
    steepest = (curve[starts] - curve[np.roll(starts, -1)]).argmax()
    first, last = int(starts[steepest - 1]), int(starts[steepest])
    return [(first + step) % count for step in range((last - first) % count + 1)]


def cavity_curve(areas: Array) -> Array:
    """Sum `areas` (frame, slice) in each frame, as a share of the largest sum.

    A slice that fails in one frame would make that frame the emptiest, so an area that stands out
    from both of its neighbours in time is first brought back to them.
    """
    if len(areas) >= _FRAMES_TO_DESPIKE:
        median = np.median([np.roll(areas, shift, axis=0) for shift in (-1, 0, 1)], axis=0)
        areas = np.where(np.abs(areas - median) > _SPIKE_SHARE * median.max(0), median, areas)
    fullness = areas.sum(1)
    return fullness / (fullness.max() or 1)


def find_phases(curve: Array) -> dict[Phase, int]:
    """Return the fullest frame as ED and the emptiest as ES. Where nothing changes, there is a single phase."""
    if np.ptp(curve) <= 1e-3:
        return {Phase.SINGLE: 0}
    return {Phase.ED: int(curve.argmax()), Phase.ES: int(curve.argmin())}


def cavity_gap(curve: Sequence[float]) -> float | None:
    """Measure how far the cavity ends from where it began, as a share of its change from ED to ES.

    Just two frames are an ED and an ES that somebody chose, so they have no gap.
    """
    stroke = max(curve) - min(curve) if len(curve) > 2 else 0
    return abs(curve[-1] - curve[0]) / stroke if stroke else None
