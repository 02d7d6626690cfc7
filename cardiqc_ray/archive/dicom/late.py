"""Choose the late enhancement to measure among an exam's inversion-recovery images."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from cardiqc_ray.archive.dicom.grouping import Group
from cardiqc_ray.archive.dicom.header import DicomImage
from cardiqc_ray.archive.dicom.kinds import Reconstruction
from cardiqc_ray.archive.dicom.planes import SAME_VIEW_DEGREES, covers
from cardiqc_ray.archive.dicom.slices import MOST_REPEATS, Slice

# Healthy muscle is nulled at about this inversion time.
_USUAL_INVERSION_MS = 300
_LONG_INVERSION_MS = 550
# Operators adjust the time as the contrast washes out, but by less than this factor.
_INVERSION_RATIO = 1.4
_RANKS = {
    Reconstruction.REAL: 0,
    Reconstruction.NAMED_PHASE_SENSITIVE: 0,
    Reconstruction.MAGNITUDE: 1,
    Reconstruction.MAGNITUDE_COPY: 2,
}


def by_reconstruction(images: Sequence[DicomImage]) -> list[list[DicomImage]]:
    """Split images into the phase-sensitive, the magnitude, and magnitude copies of another series: the best first.

    Philips keeps the first two in one series, under one description.
    """
    with_real = {image.series.uid for image in images if image.series.late == Reconstruction.REAL}
    by_rank: list[list[DicomImage]] = [[], [], []]
    for image in images:
        if kind := image.series.late:
            if kind == Reconstruction.NAMED_PHASE_SENSITIVE and image.series.uid in with_real:
                kind = Reconstruction.MAGNITUDE
            by_rank[_RANKS[kind]].append(image)
    return by_rank


def separate_repeats(slices: Sequence[Slice]) -> Iterator[Slice]:
    """Split up a still slice that was acquired again at another trigger time, and so looks like a short cine."""
    for slice_ in slices:
        times = [image.series.inversion_ms for image in slice_.frames]
        breaths = {image.acquired.partition(".")[0] for image in slice_.frames}
        if len(breaths) == len(slice_.frames) <= MOST_REPEATS and max(times) <= _INVERSION_RATIO * min(times):
            for image in slice_.frames:
                yield Slice(image.series._replace(uid=slice_.series.uid), slice_.plane, (image,), None)
        else:
            yield slice_


def mistimed(stills: Sequence[Slice]) -> list[Slice]:
    """Return the slices whose inversion time is long, or unlike the likeliest time among the slices in their plane.

    Times in different planes aren't compared, since operators raise the time as they work through a stack.
    """
    timed = [slice_ for slice_ in stills if slice_.series.inversion_ms]

    def is_mistimed(slice_: Slice) -> bool:
        times = [other.series.inversion_ms for other in timed if _overlap(slice_, other)]
        likeliest = min(times, key=lambda time: abs(math.log(time / _USUAL_INVERSION_MS)))
        shorter, longer = sorted((slice_.series.inversion_ms, likeliest))
        return slice_.series.inversion_ms >= _LONG_INVERSION_MS or longer > _INVERSION_RATIO * shorter

    # A scan that loses some of its planes for its time mustn't win the others by a narrower margin.
    lost = {(slice_.series.uid, slice_.series.inversion_ms) for slice_ in timed if is_mistimed(slice_)}
    sound = [slice_ for slice_ in timed if (slice_.series.uid, slice_.series.inversion_ms) not in lost]
    return [
        slice_
        for slice_ in timed
        if slice_ not in sound and (is_mistimed(slice_) or any(_overlap(slice_, s) for s in sound))
    ]


def _overlap(slice_: Slice, other: Slice) -> bool:
    reach = max(1, 0.7 * min(slice_.series.thickness, other.series.thickness))
    return slice_.degrees_to(other) <= SAME_VIEW_DEGREES and abs((slice_.centre - other.centre) @ slice_.normal) < reach


def spare_reconstructions(ranked: Sequence[list[Group]]) -> list[Group]:
    """Return the groups whose every plane another reconstruction has too. Of equal groups, the best-ranked stays."""
    spare: list[Group] = []
    for rank in reversed(range(len(ranked))):
        others = [group for group in chain(*ranked[:rank], *ranked[rank + 1 :]) if group not in spare]
        spare += [group for group in ranked[rank] if any(covers(other.slices, group.slices) for other in others)]
    return spare
