"""Gather single images into slices. A slice is the frames of one plane that were acquired together."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from cardiqc_ray.archive.dicom.header import CLOCKS, CLOCKS_IN_MS, DicomImage, Plane, PulseSequence, Series
from cardiqc_ray.archive.dicom.kinds import SeriesKind
from cardiqc_ray.core.types import Array

Member = TypeVar("Member")
# About 1.5°.
SAME_DIRECTION_RADIANS = 0.025
# Pixel sizes that differ by less than this share are the same.
SAME_SIZE_SHARE = 2e-3
# The most times that one slice is taken to have been acquired.
MOST_REPEATS = 4
# The time after the R wave by which a cine must start, to show ED.
ED_BY_MS = 100
# Trigger times that differ by less than this were meant to be one.
JITTER_MS = 50


@dataclass(frozen=True, eq=False)
class Slice:
    """The frames of one plane, in order of `clock`: an index into CLOCKS, or None if no clock tells them apart."""

    series: Series
    plane: Plane
    frames: tuple[DicomImage, ...]
    clock: int | None

    @cached_property
    def normal(self) -> Array:
        (a, b, c), (d, e, f) = self.plane.orientation[:3], self.plane.orientation[3:]
        normal = np.array([b * f - c * e, c * d - a * f, a * e - b * d])
        return normal / np.linalg.norm(normal)

    @cached_property
    def centre(self) -> Array:
        orientation, position, spacing, shape = self.plane
        across, down = np.reshape(orientation, (2, 3))
        return position + across * spacing[1] * shape[1] / 2 + down * spacing[0] * shape[0] / 2

    @property
    def times(self) -> list[float]:
        return [_time(image, self.clock) for image in self.frames]

    @cached_property
    def step(self) -> float:
        """The usual time from one frame to the next, which a missing frame doesn't lengthen. It is 0 for a still."""
        steps = sorted(np.diff(self.times))
        return float(steps[(len(steps) - 1) // 2]) if steps else 0

    @property
    def demerits(self) -> tuple[bool, bool, bool]:
        """A sort key by which the best of several slices in one plane comes first, whichever was acquired later."""
        return (
            self.series.described_as == SeriesKind.LOCALISER,
            self.series.derived,
            any(image.lossy for image in self.frames),
        )

    def degrees_to(self, other: "Slice") -> float:
        return degrees(self.normal, other.normal)

    def parallel_to(self, other: "Slice") -> bool:
        return bool(abs(self.normal @ other.normal) > 1 - SAME_DIRECTION_RADIANS**2 / 2)

    def same_format(self, other: "Slice") -> bool:
        """Say whether two slices have the same matrix, pixel size and rotation in the plane."""
        sizes = zip(self.plane.spacing, other.plane.spacing, strict=True)
        directions = zip(self.plane.orientation, other.plane.orientation, strict=True)
        return (
            self.plane.shape == other.plane.shape
            and all(abs(a / b - 1) < SAME_SIZE_SHARE for a, b in sizes)
            and all(abs(a - b) < SAME_DIRECTION_RADIANS for a, b in directions)
        )


def degrees(normal: Array, other_normal: Array) -> float:
    """Return the angle between two planes, from their normals."""
    return math.degrees(math.acos(min(1.0, abs(float(normal @ other_normal)))))


def partition(slices: Iterable[Slice], alike: Callable[[Slice, Slice], bool]) -> list[list[Slice]]:
    """Sort slices into lists, in each of which all are `alike` to the first."""
    kinds: list[list[Slice]] = []
    for slice_ in slices:
        if not (kind := next((kind for kind in kinds if alike(kind[0], slice_)), [])):
            kinds.append(kind)
        kind.append(slice_)
    return kinds


def in_order_acquired(slices: Sequence[Slice]) -> list[Slice]:
    """Sort slices by their acquisition times, if all give those in one form.

    Anonymisers erase the times, so the numbers of series, instance and frame come next.
    """
    acquired = {slice_: max(image.acquired for image in slice_.frames) for slice_ in slices}
    comparable = len({len(text.partition(".")[0]) // 8 if text else -1 for text in acquired.values()}) == 1

    def when(slice_: Slice) -> tuple[object, ...]:
        last = max((image.instance, image.frame) for image in slice_.frames)
        return acquired[slice_] if comparable else "", slice_.series.number, last, slice_.series.uid, slice_.plane

    return sorted(slices, key=when)


def gather_slices(images: Sequence[DicomImage]) -> tuple[list[Slice], list[DicomImage]]:
    """Return the slices, in an order that doesn't depend on file names, and the images that are copies of others."""
    # Some anonymisers give every file a series UID of its own. The series number then has to do.
    sizes = Counter(uid for uid, _, _ in {(image.series.uid, image.uid, image.frame) for image in images})
    exact = defaultdict[tuple[str, float, PulseSequence], dict[Plane, list[DicomImage]]](lambda: defaultdict(list))
    for image in images:
        if image.plane:
            series = image.series
            uid = series.uid if sizes[series.uid] > 1 else f"number {series.number}"
            exact[uid, series.number, series.sequence._replace(flip_angle=0)][image.plane].append(image)
    slices, copies = [], list[DicomImage]()
    for (uid, _, _), planes in sorted(exact.items()):
        for plane, members in _merge_roundings(planes).items():
            members.sort(key=lambda image: (image.demerits, image.uid, image.frame, image.source))
            clock = _ordering_clock(members)
            runs = _runs(_without_copies(members, clock), clock)
            slices += [Slice(run[0].series._replace(uid=uid), plane, run, clock) for run in runs]
            used = {image for run in runs for image in run}
            copies += [image for image in members if image not in used]
    return slices, copies


def join_phases(slices: Sequence[Slice]) -> list[Slice]:
    """Join the parts of a cine that an archive has cut up in time, such as into a series for each phase."""
    scans = defaultdict[object, dict[Plane, list[Slice]]](lambda: defaultdict(list))
    for slice_ in slices:
        series = slice_.series
        scan = series.sequence._replace(variant=""), series.beat_ms, series.frames_planned, series.derived
        scans[scan, series.described_as][slice_.plane].append(slice_)
    places = (parts for planes in scans.values() for parts in _merge_roundings(planes).values())
    return [slice_ for parts in places for slice_ in (_joined_in_time(parts) if len(parts) > 1 else parts)]


def _joined_in_time(parts: list[Slice]) -> Iterator[Slice]:
    """Chain the parts of one plane. Each follows the part acquired nearest to it among those that end before it."""
    clock = _ordering_clock([image for part in parts for image in part.frames])
    chains: list[list[Slice]] = []
    for part in sorted(in_order_acquired(parts), key=lambda part: _time(part.frames[0], clock)):
        start = part.frames[0]
        before = [
            chain for chain in chains if clock is None or _time(chain[-1].frames[-1], clock) < _time(start, clock)
        ]
        distances = [
            (chain[-1].frames[0].acquired != start.acquired, abs(chain[-1].series.number - part.series.number))
            for chain in before
        ]
        if before:
            before[distances.index(min(distances))].append(part)
        else:
            chains.append([part])
    for chain in chains:
        whole = Slice(chain[0].series, chain[0].plane, tuple(image for part in chain for image in part.frames), clock)
        # A still that was acquired again, at another trigger time, is no cine. ED and ES alone are one.
        from_ed = clock is not None and whole.times[0] <= ED_BY_MS
        spans_systole = from_ed and (clock not in CLOCKS_IN_MS or whole.times[-1] - whole.times[0] > ED_BY_MS)
        many = len(whole.frames) > MOST_REPEATS and not whole.series.described_as
        yield from [whole] if len(chain) > 1 and (many or spans_systole) else chain


def _merge_roundings(planes: dict[Plane, list[Member]]) -> dict[Plane, list[Member]]:
    """Merge planes that differ only in their last digits, as the frames of one slice may."""
    merged: dict[Plane, list[Member]] = {}
    for plane in sorted(planes):
        known = next((other for other in merged if _is_same_plane(plane, other)), plane)
        merged.setdefault(known, []).extend(planes[plane])
    return merged


def _is_same_plane(plane: Plane, other: Plane) -> bool:
    return (
        all(abs(a - b) < 0.1 for a, b in zip(plane.position, other.position, strict=True))
        and all(abs(a - b) < 1e-3 for a, b in zip(plane.orientation, other.orientation, strict=True))
        and all(abs(a - b) < 1e-3 for a, b in zip(plane.spacing, other.spacing, strict=True))
        and plane.shape == other.shape
    )


def _ordering_clock(images: Sequence[DicomImage]) -> int | None:
    """Return the index of the best clock that all images have and that differs among them."""
    readings = [{image.clocks[clock] for image in images} for clock in range(len(CLOCKS))]
    usable = [clock for clock, values in enumerate(readings) if None not in values and len(values) > 1]

    def only_jitters(clock: int) -> bool:
        return clock in CLOCKS_IN_MS and np.ptp([_time(image, clock) for image in images]) < JITTER_MS

    return min(usable, key=only_jitters, default=None)


def _time(image: DicomImage, clock: int | None) -> float:
    return 0 if clock is None else image.clocks[clock] or 0


def _first_of_each(images: Iterable[DicomImage], keys: Iterable[object]) -> list[DicomImage]:
    firsts: dict[object, DicomImage] = {}
    for image, key in zip(images, keys, strict=True):
        firsts.setdefault(key, image)
    return list(firsts.values())


def _without_copies(images: list[DicomImage], clock: int | None) -> list[DicomImage]:
    """Drop copies of images. A re-encoded copy often has a new UID, so it is known by its time and its numbers.

    Many files with different UIDs and nothing else to tell them apart are frames that lost their times.
    """
    by_uid = clock is None and len({image.uid for image in images}) > 3
    keys = (
        (_time(image, clock), image.instance, image.frame, image.acquired, by_uid and image.uid) for image in images
    )
    return _first_of_each(images, keys)


def _runs(images: Sequence[DicomImage], clock: int | None) -> list[tuple[DicomImage, ...]]:
    """Return one run of frames, or several if the slice was acquired again within its series.

    A repeat shows as times that start over, when the images are taken in the order of acquisition.
    """
    for order in (lambda image: (image.acquired, _time(image, clock)), lambda image: (image.instance, image.frame)):
        acquired = sorted(images, key=order)
        runs = [[acquired[0]]]
        for before, image in pairwise(acquired):
            if _time(image, clock) <= _time(before, clock):
                runs.append([])
            runs[-1].append(image)
        if 1 < len(runs) <= MOST_REPEATS and _start_together(runs, clock):
            return [tuple(run) for run in runs]
    if clock is not None:  # What is left over at the very same time is a copy that was numbered anew.
        images = _first_of_each(images, ((_time(image, clock), image.acquired) for image in images))
    return [tuple(sorted(images, key=lambda image: _time(image, clock)))]


def _start_together(runs: list[list[DicomImage]], clock: int | None) -> bool:
    if clock is None:
        return len({run[0].acquired for run in runs}) == len(runs)
    longest = [_time(image, clock) for image in max(runs, key=len)]
    step = float(np.median(np.diff(longest))) if len(longest) > 1 else 0
    return all(abs(_time(run[0], clock) - longest[0]) < 0.45 * step for run in runs)
