"""From loose images to slices: the frames of one plane, acquired at one go."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.io.dicom.header import DicomImage, Plane, Series

# Planes closer than this are the same slice.
SAME_PLANE_MM = 1.0
_SAME_DIRECTION = 0.025  # about 1.5°


@dataclass(frozen=True, eq=False)
class Slice:
    """`frames` are in order of time."""

    series: Series
    plane: Plane
    frames: tuple[DicomImage, ...]

    @property
    def normal(self) -> Array:
        (a, b, c), (d, e, f) = self.plane.orientation[:3], self.plane.orientation[3:]
        normal = np.array([b * f - c * e, c * d - a * f, a * e - b * d])
        return normal / np.linalg.norm(normal)

    @property
    def centre(self) -> Array:
        orientation, position, spacing, shape = self.plane
        across, down = np.reshape(orientation, (2, 3))
        return position + across * spacing[1] * shape[1] / 2 + down * spacing[0] * shape[0] / 2

    @property
    def when(self) -> tuple[str, float, float, str]:
        """Later is larger. Anonymisers erase clock times, so series and instance numbers follow."""
        acquired, instance = max(f.acquired for f in self.frames), max(f.instance for f in self.frames)
        return acquired, self.series.number, instance, self.series.uid

    def parallel_to(self, other: "Slice") -> bool:
        return bool(abs(self.normal @ other.normal) > 1 - _SAME_DIRECTION**2 / 2)

    def same_format(self, other: "Slice") -> bool:
        """The same matrix, pixel size and rotation in the plane."""
        mine, theirs = self.plane, other.plane
        return (
            mine.shape == theirs.shape
            and all(abs(a / b - 1) < 2e-3 for a, b in zip(mine.spacing, theirs.spacing, strict=True))
            and all(abs(a - b) < _SAME_DIRECTION for a, b in zip(mine.orientation, theirs.orientation, strict=True))
        )


def gather_slices(images: Iterable[DicomImage]) -> tuple[list[Slice], list[DicomImage]]:
    """The slices in an order that owes nothing to file names, and the images that are copies of others."""
    exact = defaultdict[tuple[str, float, tuple[str, ...]], dict[Plane, list[DicomImage]]](lambda: defaultdict(list))
    for image in images:
        if image.plane:
            exact[image.series.uid, image.series.number, image.series.contrast][image.plane].append(image)
    slices, copies = [], []
    for _, planes in sorted(exact.items()):
        for plane, members in _merge_roundings(planes).items():
            distinct: dict[object, DicomImage] = {}
            # A re-encoded copy often has a new SOP UID, so a copy is known by its place and time.
            for image in sorted(members, key=lambda image: (image.lossy, image.source, image.frame)):
                if distinct.setdefault((image.time, image.instance, image.acquired), image) is not image:
                    copies.append(image)
            slices += [Slice(run[0].series, plane, run) for run in _runs(list(distinct.values()))]
    return slices, copies


def _merge_roundings(planes: dict[Plane, list[DicomImage]]) -> dict[Plane, list[DicomImage]]:
    """Frames of one slice may give its geometry with different last digits."""
    merged: dict[Plane, list[DicomImage]] = {}
    for plane in sorted(planes):
        known = next((other for other in merged if _close(plane, other)), plane)
        merged.setdefault(known, []).extend(planes[plane])
    return merged


def _close(one: Plane, other: Plane) -> bool:
    return (
        all(abs(a - b) < 0.1 for a, b in zip(one.position, other.position, strict=True))
        and all(abs(a - b) < 1e-3 for a, b in zip(one[0] + one[2], other[0] + other[2], strict=True))
        and one.shape == other.shape
    )


def _runs(images: Sequence[DicomImage]) -> list[tuple[DicomImage, ...]]:
    """One run of frames, or several where the slice was acquired again within its series.

    A repeat shows as trigger times that start over, when the images are taken in the order of acquisition.
    """
    in_time = tuple(sorted(images, key=lambda image: (image.time or 0, image.instance)))
    for order in (lambda image: (image.acquired, image.time or 0), lambda image: (image.instance, image.frame)):
        acquired = sorted(images, key=order)
        runs = [[acquired[0]]]
        for before, image in pairwise(acquired):
            if (image.time or 0) <= (before.time or 0):
                runs.append([])
            runs[-1].append(image)
        if 1 < len(runs) <= 4 and _start_together(runs):
            return [tuple(run) for run in runs]
    return [in_time]


def _start_together(runs: list[list[DicomImage]]) -> bool:
    times = [[image.time or 0 for image in run] for run in runs]
    longest = max(times, key=len)
    if len(longest) == 1:
        return len({run[0].acquired for run in runs}) == len(runs) and runs[0][0].time == runs[-1][0].time
    step = float(np.median(np.diff(longest)))
    return all(abs(run[0] - longest[0]) < 0.45 * step for run in times)
