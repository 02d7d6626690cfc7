"""Finding each exam's short-axis stacks, and a reason for every image that isn't in one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from cardiqc_ray.core.errors import InputError
from cardiqc_ray.core.manifest import Manifest, Place, Refusal, Source, StackRef, Status
from cardiqc_ray.core.types import Array
from cardiqc_ray.io.dicom.header import DicomImage, Exam
from cardiqc_ray.io.dicom.kinds import FLOW, LOCALISER
from cardiqc_ray.io.dicom.slices import Slice, gather_slices
from cardiqc_ray.io.dicom.stacks import MIN_PLANES, assemble, by_plane, separate
from cardiqc_ray.io.dicom.subjects import identify

# The left ventricle's long axis points left, forwards and down (LPS), give or take this much.
_USUAL_AXIS = np.array([0.57, -0.67, -0.47]) / math.hypot(0.57, 0.67, 0.47)
_USUAL_DEGREES = 40
_ACROSS_DEGREES = 60


def assemble_dicom(images: Iterable[DicomImage], manifest: Manifest) -> None:
    """Add the stacks to `manifest`, and the reasons for the other files."""
    exams = defaultdict[Exam, list[DicomImage]](list)
    for image in images:
        exams[image.series.exam].append(image)
    subjects = identify(exams)
    for exam in sorted(exams):
        reasons: dict[DicomImage, str] = {}
        manifest.stacks += [_reference(stack, subjects[exam], reasons) for stack in _find_stacks(exams[exam], reasons)]
        for image, reason in reasons.items():
            manifest.left_out.setdefault(image.source, Refusal(Status.SKIPPED, reason))


def _degrees(one: Array, other: Array) -> float:
    return math.degrees(math.acos(min(1.0, abs(float(one @ other)))))


def _is_cine(slices: Sequence[Slice]) -> bool:
    return any(len(one.frames) > 1 for one in slices)


def _find_stacks(images: list[DicomImage], reasons: dict[DicomImage, str]) -> list[list[Slice]]:
    reasons |= {image: image.series.foreign for image in images if image.series.foreign}
    flow_planes = {image.plane for image in images if image.series.foreign == FLOW}
    slices, copies = gather_slices(image for image in images if not image.series.foreign)
    reasons |= dict.fromkeys(copies, "a duplicate of another file")
    groups = [stack for group in _parallel_groups(slices) for stack in separate(group)]
    candidates = [group for group in groups if len(by_plane(group)) >= MIN_PLANES]
    # Beside a cine stack, a still one is a localiser. On its own it may be one phase that someone exported.
    candidates = list(filter(_is_cine, candidates)) or [
        group for group in candidates if not group[0].series.described_as and not _changes_direction(group[0], slices)
    ]
    usual = [group for group in candidates if _degrees(group[0].normal, _USUAL_AXIS) <= _USUAL_DEGREES]
    axis = max(usual or candidates, key=len)[0].normal if candidates else _USUAL_AXIS
    stacks = [group for group in candidates if _degrees(group[0].normal, axis) <= _USUAL_DEGREES / 2 or group in usual]
    for group in groups:
        if group not in stacks:
            for one in group:
                reason = FLOW if one.plane in flow_planes else _why_not(group, axis, bool(candidates))
                reasons |= dict.fromkeys(one.frames, reason)
    return stacks


def _parallel_groups(slices: list[Slice]) -> list[list[Slice]]:
    """Parallel slices of one contrast. A still image stays apart from a cine, unless it is of the same series."""
    cine_series = {one.series.uid for one in slices if len(one.frames) > 1}
    kinds = defaultdict[object, list[list[Slice]]](list)
    for one in slices:
        moving = one.series.uid in cine_series
        groups = kinds[one.series.contrast, moving, None if moving else one.series.described_as]
        if not (group := next((known for known in groups if known[0].parallel_to(one)), [])):
            groups.append(group)
        group.append(one)
    return [group for groups in kinds.values() for group in groups]


def _changes_direction(one: Slice, slices: list[Slice]) -> bool:
    return any(other.series.uid == one.series.uid and not other.parallel_to(one) for other in slices)


def _why_not(group: list[Slice], axis: Array, axis_is_known: bool) -> str:
    if not _is_cine(group):
        return group[0].series.described_as or LOCALISER
    normal = group[0].normal
    if np.abs(normal).max() > 0.999 and len(by_plane(group)) >= MIN_PLANES:
        return "an axial, coronal or sagittal stack: a long-axis or oblique view of the ventricle, not its short axis"
    if not axis_is_known and group[0].series.described_as:
        return group[0].series.described_as
    if _degrees(normal, axis) >= _ACROSS_DEGREES:
        return "a long-axis view"
    if len(by_plane(group)) >= MIN_PLANES:
        return "a stack at an angle to the short axis"
    return f"too few parallel slices for a stack: fewer than {MIN_PLANES}"


def _reference(slices: list[Slice], subject: str, reasons: dict[DicomImage, str]) -> StackRef:
    first = min(slices, key=lambda one: (one.when, one.plane))
    series = first.series
    name = repr((tuple(series.exam), series.uid, series.number, series.contrast, tuple(first.plane)))
    folders = PurePosixPath(first.frames[0].source.name).parents
    aliases = (series.exam.patient_id, *(text for folder in folders for text in (str(folder), folder.name)))
    facts = {"vendor": series.vendor, "field_strength_t": series.field_strength}
    ref = StackRef("dicom", name, subject, _sources(slices), tuple(filter(None, aliases)), facts)
    try:
        assembly = assemble(slices)
    except InputError as error:
        return replace(ref, refusal=error.refusal)
    for one, reason in assembly.dropped.items():
        reasons |= dict.fromkeys(one.frames, reason)
    sources = _sources(assembly.slices)
    index = {source: number for number, source in enumerate(sources)}
    layout = tuple(
        tuple(Place(index[image.source], image.frame, image.slope, image.intercept) for image in frame)
        for frame in zip(*(one.frames for one in assembly.slices), strict=True)
    )
    spacing = assembly.grid.spacing
    counts = {"n_frames": len(layout), "n_slices": len(layout[0]), "slice_spacing_mm": spacing and spacing.slice}
    unusual = ["unusual_orientation"] if _degrees(first.normal, _USUAL_AXIS) > _USUAL_DEGREES else []
    flags = (*assembly.flags, *unusual)
    return replace(ref, sources=sources, facts=facts | counts, flags=flags, layout=layout, grid=assembly.grid)


def _sources(slices: list[Slice]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(image.source for one in slices for image in one.frames))
