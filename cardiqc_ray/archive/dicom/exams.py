"""From DICOM headers to the manifest: each exam's stacks, and a reason for every file that is in none."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from cardiqc_ray.archive.dicom.grouping import Group
from cardiqc_ray.archive.dicom.header import DicomImage, Exam
from cardiqc_ray.archive.dicom.planes import MIN_PLANES, by_plane
from cardiqc_ray.archive.dicom.selection import Selection, SelectStacks, is_usual_axis
from cardiqc_ray.archive.dicom.slices import Slice, gather_slices, in_order_acquired
from cardiqc_ray.archive.dicom.stacks import assemble, model_of
from cardiqc_ray.archive.dicom.subjects import by_exam, identify
from cardiqc_ray.archive.dicom.visits import exam_reference, heartbeat
from cardiqc_ray.core.errors import InputError
from cardiqc_ray.core.manifest import Failure, Manifest, Place, Source, StackRef, Status

# Before 0.3.0 the same files gave a stack without these flags.
_NEW_FLAGS = {"stress", "partial_cycle", "mixed_heart_rates"}


def assemble_dicom(images: Sequence[DicomImage], manifest: Manifest, select: SelectStacks) -> None:
    """Add the stacks that `select` chooses to `manifest`, and the reasons for the other files."""
    exams = by_exam(images)
    for exam, subject in sorted(identify(exams).items()):
        found = assemble_visit(exams[exam], exam, subject, select)
        manifest.exams += found.exams
        manifest.stacks += found.stacks
        manifest.left_out |= found.left_out


def assemble_visit(images: Sequence[DicomImage], exam: Exam, subject: str, select: SelectStacks) -> Manifest:
    """Of one exam alone."""
    stacks, left_out = assemble_exam(images, exam, subject, select)
    visit = exam_reference(images, exam, subject)
    return Manifest(
        [replace(ref, exam=visit.name) for ref in stacks],
        left_out,
        exams=[replace(visit, paths=stacks[0].paths) if stacks else visit],
    )


def assemble_exam(
    images: Sequence[DicomImage], exam: Exam, subject: str, select: SelectStacks
) -> tuple[list[StackRef], dict[Source, Failure]]:
    chosen, stacks = select(images), []
    faulty = [image for image in images if image.fault and image not in chosen.reasons]
    chosen.remains += gather_slices(faulty)[0]
    for group in chosen.stacks:
        ref = _reference(group, exam, subject, chosen)
        unplaced = any(not image.plane and image.series.sequence.like(group.first.series.sequence) for image in faulty)
        stacks.append(replace(ref, flags=(*ref.flags, "unplaced_images")) if unplaced else ref)
    left_out = {image.source: Failure(Status.SKIPPED, reason) for image, reason in chosen.reasons.items()}
    return stacks, left_out | {image.source: Failure(Status.FAILED, image.fault) for image in faulty if image.fault}


def _reference(group: Group, exam: Exam, subject: str, chosen: Selection) -> StackRef:
    first = _first_acquired(group)
    series = first.series
    name = repr((tuple(exam), series.uid, series.number, tuple(series.sequence[:3]), tuple(first.plane)))
    folder = str(PurePosixPath(first.frames[0].source.name).parent)
    facts = {"vendor": series.vendor, "field_strength_t": series.field_strength}
    every = tuple(dict.fromkeys(image.source for one in group.slices for image in one.frames))
    ref = StackRef("dicom", name, subject, every, (folder,), series.exam.patient_id, facts)
    try:
        assembly = assemble(group.slices, chosen.remains, chosen.most_gaps)
    except InputError as error:
        return replace(ref, refusal=error.refusal)
    # The manifest drops this reason for every file that a stack uses.
    chosen.leave_out(group.slices, "a frame that the stack's other slices lack")
    for one, reason in assembly.dropped.items():
        chosen.leave_out([one], reason)
    stored = {image.source: image.pixels for column in assembly.columns for image in column.frames if image}
    index = {source: number for number, source in enumerate(stored)}
    columns = [
        [image and Place(index[image.source], image.frame, image.slope, image.intercept, move) for image in frames]
        for frames, move in assembly.columns
    ]
    layout, spacing = tuple(zip(*columns, strict=True)), assembly.grid.spacing
    counts = {"n_frames": len(layout), "n_slices": len(columns), "slice_spacing_mm": spacing and spacing.slice}
    flags = assembly.flags | {"extra_slices_ignored"} if group.extras else assembly.flags
    flags = flags | {"stress"} if group.stress else flags
    times, rate = heartbeat([column.frames for column in assembly.columns])
    return replace(
        ref,
        sources=tuple(stored),
        stored=tuple(stored.values()),
        facts=facts | counts | {"heart_rate_bpm": rate},
        times_ms=times,
        flags=(*sorted(flags), *([] if is_usual_axis(first.normal) else ["unusual_orientation"])),
        layout=layout,
        shape=assembly.model.plane.shape,
        grid=assembly.grid,
        revised=bool(flags & _NEW_FLAGS),
    )


def _first_acquired(group: Group) -> Slice:
    """The slice that a stack's ID is made from. A lone extra slice counts, or the IDs in stored runs would change."""
    model, extras = model_of(group.slices), list(group.extras)
    lone = extras if extras and len(by_plane(extras)) < MIN_PLANES else []
    like = (one for one in group.slices + lone if one.series.sequence.like(model.series.sequence))
    return in_order_acquired([one for one in like if one.parallel_to(model)])[0]
