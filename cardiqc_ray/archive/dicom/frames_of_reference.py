"""Keep apart the slices whose positions can't be compared, because the patient left the scanner between them.

The scanner then starts a new frame of reference. But anonymisers also give each series, or each file, a frame's UID of
its own, so the UIDs are believed only in an exam where several series share one. In other exams they part only two
stacks that overlap.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from cardiqc_ray.archive.dicom.header import DicomImage, Plane
from cardiqc_ray.archive.dicom.planes import MIN_PLANES, SAME_VIEW_DEGREES, by_plane, covers, is_even, steps_beyond
from cardiqc_ray.archive.dicom.slices import Slice, partition

# Stands for all the UIDs that an anonymiser made up for single files or slices.
_MADE_UP = "made up"


@dataclass(frozen=True)
class FramesOfReference:
    """What the frame-of-reference UIDs of one exam are worth."""

    are_believed: bool = False
    # Whether three or more series each have their own. Two alone may be from before and after the patient left.
    are_per_series: bool = False
    made_up: frozenset[str] = frozenset()

    @classmethod
    def of_exam(cls, images: Iterable[DicomImage]) -> Self:
        planes, series = defaultdict[str, set[Plane]](set), defaultdict[str, set[str]](set)
        for image in images:
            if image.frame_of_reference and image.plane:
                planes[image.frame_of_reference].add(image.plane)
                series[image.frame_of_reference].add(image.series.uid)
        small = frozenset(uid for uid in planes if len(planes[uid]) < MIN_PLANES)
        are_believed = any(len(series[uid]) > 1 for uid in planes.keys() - small)
        # Nobody leaves the scanner after every slice.
        made_up = small if len(small) >= MIN_PLANES else frozenset()
        series_count = len(set[str]().union(*series.values()))
        return cls(are_believed, not are_believed and series_count > 2, made_up)

    def separate(self, slices: Sequence[Slice]) -> list[list[Slice]]:
        """Split slices into parts, so that no stack may take slices from two. Those with no UID join the largest."""
        uids = {slice_: self._uid_of(slice_) for slice_ in slices}

        def are_apart(block: list[Slice], larger: list[Slice]) -> bool:
            differ = len({uids[block[0]], uids[larger[0]]} - {""}) == 2
            return differ and (self.are_believed or self._is_retake(block, larger))

        blocks = partition(slices, lambda a, b: uids[a] == uids[b] and (self.are_believed or a.parallel_to(b)))
        parts: list[list[list[Slice]]] = []
        for block in sorted(blocks, key=lambda block: -len(by_plane(block))):
            if not (part := next((part for part in parts if not any(are_apart(block, b) for b in part)), [])):
                parts.append(part)
            part.append(block)
        part_of = {slice_: number for number, part in enumerate(parts) for block in part for slice_ in block}
        return partition(slices, lambda a, b: part_of[a] == part_of[b])

    def _uid_of(self, slice_: Slice) -> str:
        uids = {image.frame_of_reference for image in slice_.frames} - {""}
        return _MADE_UP if len(uids) > 1 or uids & self.made_up else "".join(uids)

    def _is_retake(self, block: list[Slice], larger: list[Slice]) -> bool:
        """Say whether a block is a stack that lies at least half within a larger one, and mustn't be mixed with it.

        A block that continues the larger one, or fills its gaps, is part of its stack. So is a repeat of all its
        planes, which replaces it whole, and a repeat of some planes if the UIDs are plainly an anonymiser's.
        """
        count = len(by_plane(block))
        if count < MIN_PLANES or block[0].degrees_to(larger[0]) > SAME_VIEW_DEGREES:
            return False
        if covers(larger, block):
            return not (self.are_per_series or covers(block, larger))
        together = list(by_plane(larger + block))
        fills_gaps = len(together) == len(by_plane(larger)) + count and is_even(together)
        return not fills_gaps and bool((steps_beyond(larger, block) < 0.5).mean() >= 0.5)
