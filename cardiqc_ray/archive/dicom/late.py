"""Which of an exam's inversion-recovery images are the late enhancement to measure."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from cardiqc_ray.archive.dicom.grouping import SAME_VIEW_DEGREES, Group
from cardiqc_ray.archive.dicom.header import DicomImage
from cardiqc_ray.archive.dicom.slices import MOST_REPEATS, Slice

# Healthy muscle is nulled at about the first. Operators adjust that as the contrast washes out, but by under the ratio.
_USUAL_INVERSION_MS, _LONG_INVERSION_MS, _INVERSION_RATIO = 300, 550, 1.4
SEVERAL_FRAMES = "several frames of one plane: a TI scout, a map or perfusion"
OTHER_TIMING = "its inversion time isn't that of late enhancement: early enhancement, or a scan for thrombus"
TWIN = "another reconstruction of the same planes is used"


def by_reconstruction(images: Sequence[DicomImage]) -> list[list[DicomImage]]:
    """Best first: the phase-sensitive images, the magnitude ones, and those that are a copy of another series.

    Philips keeps the first two in one series, under one description.
    """
    with_real = {image.series.uid for image in images if image.series.late == "real"}
    ranks = {"real": 0, "named phase-sensitive": 0, "magnitude": 1, "magnitude copy": 2}
    kinds: list[list[DicomImage]] = [[], [], []]
    for image in images:
        if kind := image.series.late:
            kinds[1 if kind == "named phase-sensitive" and image.series.uid in with_real else ranks[kind]].append(image)
    return kinds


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


def mistimed(stills: Sequence[Slice]) -> list[Slice]:
    """Those whose inversion time is long, or unlike the likeliest one among the slices that compete for their plane.

    Times in different planes aren't compared, since operators raise the time as they work through a stack.
    """
    timed = [one for one in stills if one.series.inversion_ms]

    def is_mistimed(one: Slice) -> bool:
        times = [other.series.inversion_ms for other in timed if _overlap(one, other)]
        own, likeliest = one.series.inversion_ms, min(times, key=lambda time: abs(math.log(time / _USUAL_INVERSION_MS)))
        return own >= _LONG_INVERSION_MS or max(own, likeliest) > _INVERSION_RATIO * min(own, likeliest)

    # A scan that loses some of its planes for its time mustn't win the others by a narrower margin.
    lost = {(one.series.uid, one.series.inversion_ms) for one in timed if is_mistimed(one)}
    sound = [one for one in timed if (one.series.uid, one.series.inversion_ms) not in lost]
    return [one for one in timed if one not in sound and (is_mistimed(one) or any(_overlap(one, s) for s in sound))]


def _overlap(one: Slice, other: Slice) -> bool:
    reach = max(1, 0.7 * min(one.series.thickness, other.series.thickness))
    return one.degrees_to(other) <= SAME_VIEW_DEGREES and abs((one.centre - other.centre) @ one.normal) < reach


def twins(ranked: Sequence[list[Group]]) -> list[Group]:
    """The groups whose every plane is in a group of another reconstruction. Of equal ones, the best-ranked stays."""
    spare: list[Group] = []
    for rank in reversed(range(len(ranked))):
        others = [group for group in chain(*ranked[:rank], *ranked[rank + 1 :]) if group not in spare]
        spare += [group for group in ranked[rank] if any(_covers(other.slices, group.slices) for other in others)]
    return spare


def _covers(group: list[Slice], other: list[Slice]) -> bool:
    return all(any(a.parallel_to(b) and np.allclose(a.centre, b.centre, atol=1) for a in group) for b in other)
