"""Which of an exam's inversion-recovery images are the late enhancement to measure."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cardiqc_ray.io.dicom.header import DicomImage
from cardiqc_ray.io.dicom.slices import MOST_REPEATS, Slice

# Healthy muscle is nulled at about the first. Operators adjust that as the contrast washes out, but by under the ratio.
_USUAL_INVERSION_MS, _LONG_INVERSION_MS, _INVERSION_RATIO = 300, 550, 1.4
SEVERAL_FRAMES = "several frames of one plane: a TI scout, a map or perfusion"
OTHER_TIMING = "its inversion time isn't that of late enhancement: early enhancement, or a scan for thrombus"
TWIN = "another reconstruction of the same planes is used"


def by_reconstruction(images: Sequence[DicomImage]) -> tuple[list[DicomImage], list[DicomImage]]:
    """The phase-sensitive images and the magnitude ones. Philips keeps both in one series, under one description."""
    with_real = {image.series.uid for image in images if image.series.late == "real"}
    signed, magnitude = list[DicomImage](), list[DicomImage]()
    for image in images:
        named = image.series.late == "named phase-sensitive" and image.series.uid not in with_real
        (signed if named or image.series.late == "real" else magnitude).append(image)
    return signed, magnitude


def repeats_apart(slices: Sequence[Slice]) -> Iterator[Slice]:
    """A slice that was acquired again, at another trigger time, looks like a cine of a few frames."""
    for one in slices:
        times = [image.series.inversion_ms for image in one.frames]
        breaths = {image.acquired.partition(".")[0] for image in one.frames}
        if len(breaths) == len(one.frames) <= MOST_REPEATS and max(times) <= _INVERSION_RATIO * min(times):
            for image in one.frames:
                yield Slice(image.series._replace(uid=one.series.uid), one.plane, (image,), None)
        else:
            yield one


def is_mistimed(one: Slice, stills: Sequence[Slice]) -> bool:
    """Whether its inversion time is long, or unlike the likeliest one among the slices parallel to it."""
    if not (own := one.series.inversion_ms):
        return False
    times = [other.series.inversion_ms for other in stills if other.series.inversion_ms and other.parallel_to(one)]
    likeliest = min(times, key=lambda time: abs(math.log(time / _USUAL_INVERSION_MS)))
    return own >= _LONG_INVERSION_MS or max(own, likeliest) > _INVERSION_RATIO * min(own, likeliest)


def twins(signed: Sequence[list[Slice]], magnitude: Sequence[list[Slice]]) -> list[list[Slice]]:
    """The groups whose every plane is in a group of the other reconstruction. Of two equal ones, the magnitude."""
    spare = [group for group in magnitude if any(_covers(other, group) for other in signed)]
    return spare + [g for g in signed if any(other not in spare and _covers(other, g) for other in magnitude)]


def _covers(group: list[Slice], other: list[Slice]) -> bool:
    return all(any(a.parallel_to(b) and np.allclose(a.centre, b.centre, atol=1) for a in group) for b in other)
