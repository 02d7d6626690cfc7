"""Slices in time: their heart rates, and which of their frames show the same moment of the heartbeat.

To span ED and ES, the frames must start by 100 ms, cover 60% of the RR interval, and have no long hole.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cardiqc_ray.archive.dicom.header import CLOCKS_IN_MS, DicomImage
from cardiqc_ray.archive.dicom.planes import MIN_PLANES, by_plane
from cardiqc_ray.archive.dicom.slices import ED_BY_MS, JITTER_MS, MOST_REPEATS, Slice, in_order_acquired
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.types import Array

# Breath-holds at rest differ in heart rate by less than the first factor, and the medians of several by the second.
_STRESS_RATIO, _RISE_RATIO = 1.3, 1.15
_SHORTEST_BEAT_MS, _LONGEST_BEAT_MS = 300, 2500
_MOST_PHASES = 50
# ES comes by this time, and within this share of the heartbeat.
_ES_BY_MS, _ES_BY_SHARE = 450, 0.6
# A hole of this share of the heartbeat may hide ED or ES.
_LONG_HOLE_SHARE = 0.15
Frames = list[DicomImage | None]


def usual_frames(slices: Sequence[Slice]) -> int:
    return _commonest([len(one.frames) for one in slices])


def _commonest(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))


def is_dynamic(one: Slice) -> bool:
    """Whether its frames follow many heartbeats, as in perfusion, where a cine's step through one."""
    if len(one.frames) == 1:
        return False
    readings = ([image.clocks[clock] or 0 for image in one.frames] for clock in CLOCKS_IN_MS)
    spans = [max(times) - min(times) for times in readings if any(times)]
    if not spans:
        return len(one.frames) > _MOST_PHASES
    return max(spans) > _LONGEST_BEAT_MS or (max(spans) < JITTER_MS and len(one.frames) > MOST_REPEATS)


def _beats_ms(slices: Sequence[Slice]) -> Array:
    """Each slice's RR interval, or 0. One rate for all may be the planned one, so then the frames' span counts."""
    stated = np.array([one.series.beat_ms * (len(one.frames) > 1) for one in slices])
    if stated.all() and np.ptp(stated):
        return stated
    return np.array(
        [
            max(one.times[-1] - one.times[0] + one.step, one.series.frames_planned * one.step)
            if one.clock in CLOCKS_IN_MS and len(one.frames) > 3
            else 0
            for one in slices
        ]
    )


def by_heart_rate(slices: list[Slice]) -> list[list[Slice]]:
    """The slices of each state, such as rest and stress: by their names, and by the widest gap between their rates."""
    if len({one.series.named_stress for one in slices}) > 1:
        named = ([one for one in slices if one.series.named_stress == stress] for stress in (False, True))
        return [state for own in named for state in by_heart_rate(own)]
    untimed = [one for one, beat in zip(slices, _beats_ms(slices), strict=True) if not beat]
    timed = [one for one in slices if one not in untimed]
    if len(timed) > 1:
        beats = _beats_ms(timed)
        ascending = np.sort(beats)
        slow = beats > ascending[np.diff(np.log(ascending)).argmax()]
        if slow.any() and np.median(beats[slow]) > _STRESS_RATIO * np.median(beats[~slow]):
            rest, stress = ([one for one, own in zip(timed, slow, strict=True) if own == side] for side in (1, 0))
            return by_heart_rate(rest + untimed) + by_heart_rate(stress)
    return _before_and_since_a_rise(slices)


def _before_and_since_a_rise(slices: list[Slice]) -> list[list[Slice]]:
    """Mild stress leaves no wide gap between the rates. It shows where several planes are acquired again, faster."""
    ordered, planes = in_order_acquired(slices), by_plane(slices).values()
    beats = dict(zip(ordered, _beats_ms(ordered), strict=True))
    # A slice may have been repeated just because its own heartbeats were too long.
    usual = np.median([beats[first] for first, *_ in planes])
    rises = {one: min(beats[first], usual) / beats[one] for first, *repeats in planes for one in repeats if beats[one]}
    cut = next((index for index, one in enumerate(ordered) if rises.get(one, 0) ** 2 > _RISE_RATIO), len(ordered))
    since = [one for one in ordered[cut:] if one in rises]
    if since and len(by_plane(since)) >= MIN_PLANES and np.median([rises[one] for one in since]) > _RISE_RATIO:
        return [ordered[:cut], ordered[cut:]]
    return [slices]


def is_at_stress(slices: list[Slice], others: list[Slice], others_are_whole: bool) -> bool:
    """Whether their heart rate is that of stress, beside another stack's. After a whole one, a smaller rise counts."""
    ours, theirs = map(np.median, np.split(_beats_ms(slices + others), [len(slices)]))
    follows = others_are_whole and in_order_acquired(slices + others)[0] in others
    return bool(theirs > (_RISE_RATIO if follows else _STRESS_RATIO) * ours > 0)


def align_frames(slices: list[Slice]) -> tuple[list[Frames], set[Flag]]:
    """Each slice's image for each frame of the stack, or None where it is missing; and the flags of the timing.

    Frames pair up by their place in the heartbeat and not by time, since each slice has its own heart rate.
    """
    if usual_frames(slices) == 1:
        return [[one.frames[0]] for one in slices], set()
    for number, one in enumerate(slices, 1):
        if not np.diff(one.times).all():
            raise BadInput(f"the frames of slice {number} can't be ordered: TriggerTime is missing or repeated")
    places = _places(slices)
    count = _commonest([own[-1] + 1 for own in places])
    lengths = _cycle_lengths(slices, places, count)
    columns: list[Frames] = []
    for one, own, length in zip(slices, places, lengths, strict=True):
        images = dict(zip(own, one.frames, strict=True))
        columns.append([images.get(min(round(place * length / count), length - 1)) for place in range(count)])
    kept = [place for place in range(count) if 2 * sum(frames[place] is not None for frames in columns) >= len(slices)]
    columns = [[frames[place] for place in kept] for frames in columns]
    if len(kept) < 2 or any(2 * frames.count(None) > len(kept) for frames in columns):
        raise BadInput("missing frames: the slices lack different parts of the heartbeat")
    model = slices[lengths.index(count)]
    lacking = len(kept) < max(count, model.series.frames_planned)
    flags = {
        Flag.MISSING_FRAMES: lacking,
        Flag.MISSING_IMAGES: any(None in frames for frames in columns),
        Flag.RESAMPLED_FRAMES: len(set(lengths)) > 1,
        Flag.NO_TRIGGER_TIMES: any(one.clock not in CLOCKS_IN_MS for one in slices),
        Flag.MIXED_HEART_RATES: len(by_heart_rate(slices)) > 1,
        Flag.PARTIAL_CYCLE: len(kept) > 2 and _is_partial(slices, kept, lacking),
    }
    return columns, {flag for flag, raised in flags.items() if raised}


def _places(slices: list[Slice]) -> list[list[int]]:
    """Each frame's place, in its slice's steps from the earliest start."""
    starts = [one.times[0] / one.step for one in slices]
    moves = []
    for one, start in zip(slices, starts, strict=True):
        earliest = min(own for own, other in zip(starts, slices, strict=True) if other.clock == one.clock)
        moves.append([int(start - earliest + 0.3), *(max(1, int(gap / one.step + 0.4)) for gap in np.diff(one.times))])
    # Long holes that all slices share may round to different lengths.
    shared = len({(own[0], *(move > 1 for move in own[1:])) for own in moves}) == 1
    return [np.cumsum(moves[0] if shared else own).tolist() for own in moves]


def _cycle_lengths(slices: list[Slice], places: list[list[int]], count: int) -> list[int]:
    """The frames in each slice's heartbeat: the usual `count`, unless its step shows that it has another."""
    paces = np.array([one.step for one in slices])
    if all(one.series.beat_ms for one in slices):
        paces /= [one.series.beat_ms for one in slices]
    lengths = np.array([own[-1] + 1 for own in places])
    expected = count * np.median(paces[lengths == count]) / paces
    replanned = (np.abs(lengths - count) > 0.1 * count) & (np.abs(lengths - expected) < np.abs(count - expected))
    return np.where(replanned, lengths, count).tolist()


def _is_partial(slices: list[Slice], places: list[int], lacking: bool) -> bool:
    """Whether the frames may miss ED or ES. Where frames are known to be lost and that is sure, the stack fails."""
    length = max(places[-1] + 1, min(one.series.frames_planned for one in slices))
    covered, hole = (places[-1] + 1) / length, int(np.diff(places).max())
    late = short = False
    if all(one.clock in CLOCKS_IN_MS for one in slices):
        start, end, step, beat = np.median(
            [(o.times[0], o.times[-1], o.step, o.series.beat_ms) for o in slices], axis=0
        )
        covered = (end + step) / beat if beat else covered
        late, short = start > ED_BY_MS, end + step < _SHORTEST_BEAT_MS
        if lacking and (late or (covered < _ES_BY_SHARE and end < _ES_BY_MS)):
            raise BadInput("missing frames: too little of the heartbeat is left to find ED and ES")
    return bool(late or short or covered < _ES_BY_SHARE or (hole > 2 and hole > _LONG_HOLE_SHARE * length))
