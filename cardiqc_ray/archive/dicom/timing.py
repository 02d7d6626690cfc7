"""Work out the heart rates of slices, and which of their frames show the same moment of the heartbeat.

To span ED and ES, the frames must start by 100 ms, cover 60% of the RR interval, and have no long hole.
"""

from collections.abc import Sequence
from itertools import compress
from statistics import multimode

import numpy as np

from cardiqc_ray.archive.dicom.header import CLOCKS_IN_MS, DicomImage
from cardiqc_ray.archive.dicom.planes import MIN_PLANES, by_plane
from cardiqc_ray.archive.dicom.slices import ED_BY_MS, JITTER_MS, MOST_REPEATS, Slice, in_order_acquired
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.types import Array

# Breath-holds at rest differ in heart rate by less than this factor.
_STRESS_RATIO = 1.3
# The medians of several breath-holds at rest differ by less than this factor.
_RISE_RATIO = 1.15
_SHORTEST_BEAT_MS = 300
_LONGEST_BEAT_MS = 2500
_MOST_PHASES = 50
# ES comes by this time after the R wave.
_ES_BY_MS = 450
# ES comes within this share of the heartbeat.
_ES_BY_SHARE = 0.6
# A hole of this share of the heartbeat may hide ED or ES.
_LONG_HOLE_SHARE = 0.15
Frames = list[DicomImage | None]


def usual_frames(slices: Sequence[Slice]) -> int:
    return max(multimode(len(slice_.frames) for slice_ in slices))


def is_dynamic(slice_: Slice) -> bool:
    """Say whether a slice's frames follow many heartbeats, as in perfusion. A cine's frames step through one."""
    if len(slice_.frames) == 1:
        return False
    readings = ([image.clocks[clock] or 0 for image in slice_.frames] for clock in CLOCKS_IN_MS)
    spans = [max(times) - min(times) for times in readings if any(times)]
    if not spans:
        return len(slice_.frames) > _MOST_PHASES
    return max(spans) > _LONGEST_BEAT_MS or (max(spans) < JITTER_MS and len(slice_.frames) > MOST_REPEATS)


def _beats_ms(slices: Sequence[Slice]) -> Array:
    """Return each slice's RR interval, or 0.

    If all slices state the same rate, that may only be the planned one, so the span of their frames is used instead.
    """
    stated = np.array([slice_.series.beat_ms * (len(slice_.frames) > 1) for slice_ in slices])
    if stated.all() and np.ptp(stated):
        return stated
    return np.array(
        [
            max(slice_.times[-1] - slice_.times[0] + slice_.step, slice_.series.frames_planned * slice_.step)
            if slice_.clock in CLOCKS_IN_MS and len(slice_.frames) > 3
            else 0
            for slice_ in slices
        ]
    )


def by_heart_rate(slices: list[Slice]) -> list[list[Slice]]:
    """Split slices into states such as rest and stress: by their names, and at the widest gap between their rates."""
    if len({slice_.series.named_stress for slice_ in slices}) > 1:
        named = ([slice_ for slice_ in slices if slice_.series.named_stress == stress] for stress in (False, True))
        return [state for alike in named for state in by_heart_rate(alike)]
    untimed = [slice_ for slice_, beat in zip(slices, _beats_ms(slices), strict=True) if not beat]
    timed = [slice_ for slice_ in slices if slice_ not in untimed]
    if len(timed) > 1:
        beats = _beats_ms(timed)
        ascending = np.sort(beats)
        slow = beats > ascending[np.diff(np.log(ascending)).argmax()]
        if slow.any() and np.median(beats[slow]) > _STRESS_RATIO * np.median(beats[~slow]):
            rest, stress = list(compress(timed, slow)), list(compress(timed, ~slow))
            return by_heart_rate(rest + untimed) + by_heart_rate(stress)
    return _split_at_rise(slices)


def _split_at_rise(slices: list[Slice]) -> list[list[Slice]]:
    """Split slices where several planes are acquired again at a faster rate.

    That is how mild stress shows, since it leaves no wide gap between the rates.
    """
    ordered, planes = in_order_acquired(slices), by_plane(slices).values()
    beats = dict(zip(ordered, _beats_ms(ordered), strict=True))
    # A slice may have been repeated just because its own heartbeats were too long.
    usual = np.median([beats[first] for first, *_ in planes])
    rises = {
        slice_: min(beats[first], usual) / beats[slice_]
        for first, *repeats in planes
        for slice_ in repeats
        if beats[slice_]
    }
    cut = next((index for index, slice_ in enumerate(ordered) if rises.get(slice_, 0) ** 2 > _RISE_RATIO), len(ordered))
    since = [slice_ for slice_ in ordered[cut:] if slice_ in rises]
    if since and len(by_plane(since)) >= MIN_PLANES and np.median([rises[slice_] for slice_ in since]) > _RISE_RATIO:
        return [ordered[:cut], ordered[cut:]]
    return [slices]


def is_at_stress(slices: list[Slice], others: list[Slice], others_are_whole: bool) -> bool:
    """Say whether `slices` have the heart rate of stress beside `others`. After a whole stack a smaller rise does."""
    beat_ms, other_beat_ms = map(np.median, np.split(_beats_ms(slices + others), [len(slices)]))
    follows = others_are_whole and in_order_acquired(slices + others)[0] in others
    return bool(other_beat_ms > (_RISE_RATIO if follows else _STRESS_RATIO) * beat_ms > 0)


def align_frames(slices: list[Slice]) -> tuple[list[Frames], set[Flag]]:
    """Return each slice's image for each frame of the stack, or None where it is missing, and the timing's flags.

    Frames pair up by their place in the heartbeat and not by time, since the heart rate differs from slice to slice.
    """
    if usual_frames(slices) == 1:
        return [[slice_.frames[0]] for slice_ in slices], set()
    for number, slice_ in enumerate(slices, 1):
        if not np.diff(slice_.times).all():
            raise BadInput(f"the frames of slice {number} can't be ordered: TriggerTime is missing or repeated")
    places = _places(slices)
    count = max(multimode(slice_places[-1] + 1 for slice_places in places))
    lengths = _cycle_lengths(slices, places, count)
    columns: list[Frames] = []
    for slice_, slice_places, length in zip(slices, places, lengths, strict=True):
        images = dict(zip(slice_places, slice_.frames, strict=True))
        columns.append([images.get(min(round(place * length / count), length - 1)) for place in range(count)])
    kept = [place for place in range(count) if 2 * sum(frames[place] is not None for frames in columns) >= len(slices)]
    columns = [[frames[place] for place in kept] for frames in columns]
    if len(kept) < 2 or any(2 * frames.count(None) > len(kept) for frames in columns):
        raise BadInput("missing frames: the slices lack different parts of the heartbeat")
    typical = slices[lengths.index(count)]
    lacking = len(kept) < max(count, typical.series.frames_planned)
    flags = {
        Flag.MISSING_FRAMES: lacking,
        Flag.MISSING_IMAGES: any(None in frames for frames in columns),
        Flag.RESAMPLED_FRAMES: len(set(lengths)) > 1,
        Flag.NO_TRIGGER_TIMES: any(slice_.clock not in CLOCKS_IN_MS for slice_ in slices),
        Flag.MIXED_HEART_RATES: len(by_heart_rate(slices)) > 1,
        Flag.PARTIAL_CYCLE: len(kept) > 2 and _is_partial(slices, kept, lacking),
    }
    return columns, {flag for flag, raised in flags.items() if raised}


def _places(slices: list[Slice]) -> list[list[int]]:
    """Return the place of each frame of each slice, counted in that slice's steps from the earliest start."""
    starts = [slice_.times[0] / slice_.step for slice_ in slices]
    moves = []
    for slice_, start in zip(slices, starts, strict=True):
        earliest = min(
            other_start for other_start, other in zip(starts, slices, strict=True) if other.clock == slice_.clock
        )
        moves.append(
            [int(start - earliest + 0.3), *(max(1, int(gap / slice_.step + 0.4)) for gap in np.diff(slice_.times))]
        )
    # Long holes that all slices share may round to different lengths.
    shared = len({(steps[0], *(move > 1 for move in steps[1:])) for steps in moves}) == 1
    return [np.cumsum(moves[0] if shared else steps).tolist() for steps in moves]


def _cycle_lengths(slices: list[Slice], places: list[list[int]], count: int) -> list[int]:
    """Return the number of frames in each slice's heartbeat: the usual `count`, unless its step shows another."""
    paces = np.array([slice_.step for slice_ in slices])
    if all(slice_.series.beat_ms for slice_ in slices):
        paces /= [slice_.series.beat_ms for slice_ in slices]
    lengths = np.array([slice_places[-1] + 1 for slice_places in places])
    expected = count * np.median(paces[lengths == count]) / paces
    replanned = (np.abs(lengths - count) > 0.1 * count) & (np.abs(lengths - expected) < np.abs(count - expected))
    return np.where(replanned, lengths, count).tolist()


def _is_partial(slices: list[Slice], places: list[int], lacking: bool) -> bool:
    """Say whether the frames may miss ED or ES. If they surely do, and frames were lost, refuse the stack."""
    length = max(places[-1] + 1, min(slice_.series.frames_planned for slice_ in slices))
    covered, hole = (places[-1] + 1) / length, int(np.diff(places).max())
    late = short = False
    if all(slice_.clock in CLOCKS_IN_MS for slice_ in slices):
        timings = [(slice_.times[0], slice_.times[-1], slice_.step, slice_.series.beat_ms) for slice_ in slices]
        start, end, step, beat = np.median(timings, axis=0)
        covered = (end + step) / beat if beat else covered
        late, short = start > ED_BY_MS, end + step < _SHORTEST_BEAT_MS
        if lacking and (late or (covered < _ES_BY_SHARE and end < _ES_BY_MS)):
            raise BadInput("missing frames: too little of the heartbeat is left to find ED and ES")
    return bool(late or short or covered < _ES_BY_SHARE or (hole > 2 and hole > _LONG_HOLE_SHARE * length))
