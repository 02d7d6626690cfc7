"""Each pipeline's choice of short-axis stacks among one exam's images, and a reason for every other image."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from cardiqc_ray.archive.dicom import late
from cardiqc_ray.archive.dicom.grouping import SAME_VIEW_DEGREES, Group, group_slices
from cardiqc_ray.archive.dicom.header import DicomImage
from cardiqc_ray.archive.dicom.kinds import FLOW, LATE, LOCALISER, PERFUSION
from cardiqc_ray.archive.dicom.planes import MIN_PLANES
from cardiqc_ray.archive.dicom.slices import MOST_REPEATS, Slice, degrees, gather_slices, join_phases
from cardiqc_ray.archive.dicom.timing import is_dynamic
from cardiqc_ray.core.errors import NotLate
from cardiqc_ray.core.types import Array

# The left ventricle's long axis points left, forwards and down (LPS), give or take this much.
_USUAL_AXIS = np.array([0.57, -0.67, -0.47]) / math.hypot(0.57, 0.67, 0.47)
_USUAL_DEGREES = 40
_ACROSS_DEGREES = 60
_OTHER_INVERSION = "an inversion-recovery image, but not late enhancement: early, dark-blood, a scout or a phase map"


@dataclass
class Selection:
    """`remains` are slices in no stack that one may have lost, and `reasons` say why images are in none.

    `most_gaps` is how many missing slices the pipeline can make up for in a stack.
    """

    most_gaps: int = 0
    stacks: list[Group] = field(default_factory=list)
    remains: list[Slice] = field(default_factory=list)
    reasons: dict[DicomImage, str] = field(default_factory=dict)

    def leave_out(self, slices: Iterable[Slice], reason: str) -> None:
        self.reasons |= {image: reason for one in slices for image in one.frames}

    def slices_of(self, images: Iterable[DicomImage]) -> list[Slice]:
        """Of the sound images that aren't left out yet. Copies are left out now."""
        slices, copies = gather_slices([image for image in images if not (image.fault or image in self.reasons)])
        self.reasons |= dict.fromkeys(copies, "a duplicate of another file")
        return slices

    def group(self, slices: Sequence[Slice]) -> list[Group]:
        groups = group_slices(slices)
        for group in groups:
            for one, reason in group.extras.items():
                self.leave_out([one], reason)
        return groups


SelectStacks = Callable[[Sequence[DicomImage]], Selection]


def is_usual_axis(normal: Array) -> bool:
    return degrees(normal, _USUAL_AXIS) <= _USUAL_DEGREES


def cine_stacks(images: Sequence[DicomImage]) -> Selection:
    chosen = Selection(most_gaps=1, reasons={image: image.series.foreign for image in images if image.series.foreign})
    flow_planes = {image.plane for image, reason in chosen.reasons.items() if reason == FLOW}
    slices = join_phases(chosen.slices_of(images))
    chosen.leave_out(filter(is_dynamic, slices), PERFUSION)
    slices = [one for one in slices if one.frames[0] not in chosen.reasons]
    groups = [group for own in _stills_apart(slices) for group in chosen.group(own)]
    candidates = [group for group in groups if group.planes >= MIN_PLANES]
    # Beside a cine stack, a still one is a localiser. On its own it may be one phase that someone exported.
    candidates = list(filter(_is_cine, candidates)) or [
        group for group in candidates if not group.first.series.described_as and not _turns(group.first, slices)
    ]
    chosen.stacks, axis = _short_axis(candidates)
    for group in groups:
        if group not in chosen.stacks:
            reason = _why_not_cine(group, axis, bool(candidates))
            for one in group.slices:
                chosen.leave_out([one], FLOW if one.plane in flow_planes else reason)
                chosen.remains += [one] if len(one.frames) == 1 < one.series.frames_planned else []
    return chosen


def _stills_apart(slices: list[Slice]) -> Iterable[list[Slice]]:
    """A still image stays apart from a cine, unless it is of the same series, and from stills of other descriptions."""
    cine_series = {one.series.uid for one in slices if len(one.frames) > 1}
    kinds = defaultdict[object, list[Slice]](list)
    for one in slices:
        kinds[one.series.uid in cine_series or one.series.described_as].append(one)
    return kinds.values()


def _is_cine(group: Group) -> bool:
    return any(len(one.frames) > 1 for one in group.slices)


def _turns(one: Slice, slices: list[Slice]) -> bool:
    """Whether its series holds other views, as a localiser's does."""
    return any(other.series.uid == one.series.uid and other.degrees_to(one) > SAME_VIEW_DEGREES for other in slices)


def late_stacks(images: Sequence[DicomImage]) -> Selection:
    chosen = Selection(reasons=_not_late(images))
    kinds = [list(late.repeats_apart(chosen.slices_of(own))) for own in late.by_reconstruction(images)]
    moving, stills = ([one for one in chain(*kinds) if (len(one.frames) > 1) == moves] for moves in (True, False))
    chosen.leave_out(moving, late.SEVERAL_FRAMES)
    chosen.leave_out(late.mistimed(stills), late.OTHER_TIMING)
    ranked = [chosen.group([one for one in own if one.frames[0] not in chosen.reasons]) for own in kinds]
    twins = late.twins(ranked)
    chosen.leave_out((one for group in twins for one in group.slices), late.TWIN)
    groups = [group for group in chain(*ranked) if group not in twins]
    # What is described as another body part or a survey must at least lie as a short axis does.
    candidates = [
        group
        for group in groups
        if group.planes >= MIN_PLANES
        and (group.first.series.described_as in (None, LATE) or is_usual_axis(group.first.normal))
    ]
    chosen.stacks, axis = _short_axis(candidates)
    if (cine_axis := _cine_axis(images)) is not None:
        axis = cine_axis
        chosen.stacks = [group for group in chosen.stacks if degrees(group.first.normal, axis) <= _USUAL_DEGREES]
    for group in groups:
        if group not in chosen.stacks:
            described = group.first.series.described_as
            chosen.leave_out(group.slices, described if described and described != LATE else _why_not(group, axis))
    chosen.remains = [one for one in moving if len(one.frames) <= MOST_REPEATS]
    return chosen


def _not_late(images: Sequence[DicomImage]) -> dict[DicomImage, str]:
    others = [image for image in images if not image.series.late]
    moving = {image for one in join_phases(gather_slices(others)[0]) if len(one.frames) > 1 for image in one.frames}

    def reason(image: DicomImage) -> str:
        foreign, described = image.series.foreign, image.series.described_as
        if foreign and foreign != LATE:
            return foreign
        if not foreign and image in moving:
            return NotLate().refusal.reason
        if described and described != LATE:
            return described
        return _OTHER_INVERSION if foreign else "not late enhancement, by its header"

    return {image: reason(image) for image in others}


def _cine_axis(images: Sequence[DicomImage]) -> Array | None:
    """The ventricle's long axis, where a cine stack in a usual direction shows it."""
    stacks = cine_stacks([image for image in images if not image.series.late]).stacks
    return next(filter(is_usual_axis, (group.first.normal for group in stacks if _is_cine(group))), None)


def _short_axis(candidates: list[Group]) -> tuple[list[Group], Array]:
    """Those of the stacks that lie across the ventricle, and its long axis."""
    usual = [group for group in candidates if is_usual_axis(group.first.normal)]
    axis = max(usual or candidates, key=lambda group: len(group.slices)).first.normal if candidates else _USUAL_AXIS
    return [g for g in candidates if degrees(g.first.normal, axis) <= SAME_VIEW_DEGREES or g in usual], axis


def _why_not_cine(group: Group, axis: Array, axis_is_known: bool) -> str:
    described = group.first.series.described_as
    if not _is_cine(group):
        return described or LOCALISER
    if np.abs(group.first.normal).max() > 0.999 and group.planes >= MIN_PLANES:
        return "an axial, coronal or sagittal stack: a long-axis or oblique view of the ventricle, not its short axis"
    return described if described and not axis_is_known else _why_not(group, axis)


def _why_not(group: Group, axis: Array) -> str:
    if degrees(group.first.normal, axis) >= _ACROSS_DEGREES:
        return "a long-axis view"
    if group.planes >= MIN_PLANES:
        return "a stack at an angle to the short axis"
    return f"too few parallel slices for a stack: fewer than {MIN_PLANES}"
