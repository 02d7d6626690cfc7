"""A cine's strain: of the whole ventricle through the beat, of each segment, and of each slice."""

from dataclasses import dataclass, field

import numpy as np

from cardiqc_ray.cine.flags import closes_beat, is_in_time
from cardiqc_ray.cine.regional import Regions
from cardiqc_ray.cine.report.tracking import animate
from cardiqc_ray.cine.rows import CineSlice, CineStack, MaskedCine, StrainPoint, WallSegment
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.types import Animation, Array, Phase
from cardiqc_ray.methods.curves import beat_length_ms
from cardiqc_ray.methods.strain import (
    FEWEST_FRAMES,
    TrackedWall,
    cavity_areas,
    mid_wall_arcs,
    strain_percent,
    track_wall,
    wall_thickness,
)

# A segment that shortens less than this has no moment at which it peaks.
_LEAST_PEAK_PERCENT = 2


@dataclass(frozen=True)
class Motion:
    """What tracking the wall adds to a stack's rows. Without a whole beat or its images, all of it is unknown."""

    columns: CineStack = field(default_factory=lambda: CineStack(gcs_percent=None, grs_percent=None))
    points: list[StrainPoint] = field(default_factory=list)
    # By the segment's number, and by the slice's index.
    segments: dict[int, WallSegment] = field(default_factory=dict)
    slices: dict[int, CineSlice] = field(default_factory=dict)
    # The area inside the tracked endocardium in each frame, summed over the slices.
    cavity_areas: Array | None = None
    animation: Animation | None = None


def measure_motion(stack: MaskedCine, regions: Regions) -> Motion:
    """Follow the wall from the mask of ED through the beat, in the slices that have a whole ring at ED and at ES."""
    source, slices = stack.source, _trackable_slices(stack, regions)
    # A source that names its ED and ES has an EF even from a part of the beat, so it doesn't get the flag.
    flags, beat_gap = stack.columns.get("flags", []), stack.columns.get("beat_gap")
    whole_beat = Flag.PARTIAL_CYCLE not in flags and closes_beat(beat_gap)
    if not (source and len(source.pixels) >= FEWEST_FRAMES and slices and whole_beat):
        return Motion()
    count = len(source.pixels)
    ed, es = (source.frame_numbers.index(stack.phases[phase].frame) for phase in (Phase.ED, Phase.ES))
    walls = regions.walls[Phase.ED], regions.walls[Phase.ES]
    wall = track_wall(source.pixels, ed, es, *walls, slices)
    if (arcs := mid_wall_arcs(wall)) is None:
        return Motion()
    thickness, times = wall_thickness(wall), source.times_ms or [None] * count
    gcs, grs = strain_percent(arcs, ed), None if thickness is None else strain_percent(thickness, ed)
    points = [
        StrainPoint(
            frame=frame,
            time_ms=times[index],
            gcs_percent=float(gcs[index]),
            grs_percent=None if grs is None else float(grs[index]),
        )
        for index, frame in enumerate(source.frame_numbers)
    ]
    return Motion(
        CineStack(gcs_percent=float(gcs.min()), grs_percent=None if grs is None else float(grs.max())),
        points,
        _segment_peaks(wall, arcs, thickness, regions.segment_numbers[walls[0].places_of(slices)], source.times_ms),
        _slice_peaks(wall, arcs),
        cavity_areas(wall).sum(1),
        animate(source.pixels, wall),
    )


def _trackable_slices(stack: MaskedCine, regions: Regions) -> list[int]:
    """List them from the base. A slice that crosses the valve or the outflow tract in either phase is left out."""
    if Phase.ES not in stack.phases:
        return []
    at_ed, at_es = (regions.walls[phase] for phase in (Phase.ED, Phase.ES))
    rows, agreements = stack.phases[Phase.ED].slices, stack.columns.get("timing_agreements")
    return [
        index
        for index in at_ed.slices[at_ed.closed].tolist()
        if index in at_es.slices[at_es.closed]
        and not rows[index].get("interpolated")
        and is_in_time(agreements[index] if agreements else None)
    ]


def _segment_peaks(
    wall: TrackedWall, arcs: Array, thickness: Array | None, numbers: Array, times_ms: tuple[float, ...]
) -> dict[int, WallSegment]:
    """Find each segment's peaks, and how long after ED it is shortest. `numbers` (slice, ray) is 0 where unknown."""
    peaks = {}
    for number in np.unique(numbers[numbers > 0]).tolist():
        shortening = strain_percent(arcs, wall.ed, numbers == number)
        thickening = None if thickness is None else strain_percent(thickness, wall.ed, numbers == number)
        has_peak = times_ms and shortening.min() <= -_LEAST_PEAK_PERCENT
        peaks[number] = WallSegment(
            circumferential_percent=float(shortening.min()),
            radial_percent=None if thickening is None else float(thickening.max()),
            time_to_peak_ms=_time_between(times_ms, wall.ed, int(shortening.argmin())) if has_peak else None,
        )
    return peaks


def _time_between(times_ms: tuple[float, ...], first: int, second: int) -> float:
    """Return the time from one frame to another, going on into the next beat if need be."""
    return times_ms[second] - times_ms[first] + (beat_length_ms(np.array(times_ms)) if second < first else 0)


def _slice_peaks(wall: TrackedWall, arcs: Array) -> dict[int, CineSlice]:
    """Find each slice's peak shortening, and how well its size agrees with that of the slices on either side."""
    peaks = np.array([strain_percent(arcs[:, [place]], wall.ed).min() for place in range(len(wall.slices))])
    rows = {}
    for place, index in enumerate(wall.slices):
        beside = [abs(peaks[other]) for other in (place - 1, place + 1) if 0 <= other < len(peaks)]
        # Strain grows towards the apex, so a slice anywhere between its two neighbours agrees fully.
        nearest = np.clip(abs(peaks[place]), min(beside), max(beside)) if beside else None
        agreement = None
        if nearest is not None:
            smaller, larger = sorted(size + _LEAST_PEAK_PERCENT for size in (abs(peaks[place]), nearest))
            agreement = float(smaller / larger)
        rows[index] = CineSlice(circumferential_percent=float(peaks[place]), size_agreement=agreement)
    return rows
