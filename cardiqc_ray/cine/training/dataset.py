"""Labelled scans, read and checked before any training starts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cardiqc_ray.archive.patients.aliases import Aliases, match_rows
from cardiqc_ray.archive.volumes.nifti import affine_of
from cardiqc_ray.cine.training.cases import OF_THE_WALL, Case
from cardiqc_ray.cine.training.data_check import Misfit, cavity_size, check_frame, check_phases, lacking
from cardiqc_ray.core.errors import BadInput, CardiqcError, UsageError
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Phase, Stack
from cardiqc_ray.labelled.frames import Frame, FrameReader
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.labelled.layouts import ACDC, DataCheck, LabelledExam, find_exams
from cardiqc_ray.labelled.seg import find_seg_exams
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store

# The flag of a stack that lacks slices, so that its volumes aren't the heart's.
PARTLY_LABELLED = "partly_labelled"
_SLICES_FOR_AN_EF = 3
# More misfits than this share of the frames point to a wrong label map or conversion.
_MOST_MISFITS = 0.2


@dataclass(frozen=True)
class Dataset:
    """The cases with their masks as drawn, the layouts that they came in, and what else was there.

    `misfits` has a line for each frame that was left out because its mask doesn't fit.
    """

    cases: list[Case]
    layouts: list[str]
    left_aside: Counter[str]
    misfits: list[str] = field(default_factory=list)


def read_cases(root: Location, mapping: LabelMapping, groups: Mapping[str, str] | None = None) -> list[Case]:
    """Every labelled exam under `root`, with trabeculae derived where `mapping` has none."""
    cases = read_dataset(root, mapping, groups).cases
    return cases if mapping.has_trabeculae else [case.with_derived_trabeculae() for case in cases]


def read_dataset(
    root: Location,
    mapping: LabelMapping,
    groups: Mapping[str, str] | None = None,
    files: str = "*",
    without_misfits: bool = False,
) -> Dataset:
    """One error names every file that is at fault. `without_misfits` leaves a few ill-fitting masks out instead."""
    if Label.CAVITY not in mapping.labelled and mapping.labelled != {Label.RIGHT_VENTRICLE}:
        raise UsageError(f'The label map "{mapping.name}" must give a value for the cavity.')
    if not root.is_dir():
        raise UsageError(f"{root} isn't a folder.")
    store, findings = Store(root), DataCheck()
    exams = find_exams(store, findings, files) + find_seg_exams(store, findings, files)
    if groups and exams:
        exams = _with_groups(exams, groups)
    reader = FrameReader(store, mapping, findings)
    cases = [_with_labelled(case, mapping) for exam in exams for case in _cases(exam, reader)]
    misfits, frames = findings.misfits, sum(len(case.labels) for case in cases)
    few = len(misfits) <= _MOST_MISFITS * (frames + len(misfits))
    if findings.faults and not (without_misfits and few and findings.faults == misfits):
        raise CardiqcError("\n".join(findings.faults))
    if not cases:
        raise CardiqcError(
            f"{root} holds no labelled patients. It needs NIfTI images or pictures with masks named like them: "
            "a.nii.gz and a_gt.nii.gz, say, or images/patient1/7.png and masks/patient1/7.png. "
            "DICOM images need DICOM SEG files."
        )
    if mapping.has_trabeculae and not any(labels.count(Label.TRABECULAE) for case in cases for labels in case.labels):
        raise UsageError(f'The label map "{mapping.name}" has trabeculae, but no mask does. Pass a map without them.')
    if not any(labels.right_ventricle.any() for case in cases for labels in case.labels):
        # The presets name it, but many who use them draw only the left ventricle.
        cases = [replace(case, labelled=case.labelled - {Label.RIGHT_VENTRICLE}) for case in cases]
    return Dataset(list(_named_apart(cases)), sorted({exam.layout for exam in exams}), findings.left_aside, misfits)


def _with_labelled(case: Case, mapping: LabelMapping) -> Case:
    """An ES with no wall may have come without its ED."""
    bare = Label.COMPACT in mapping.labelled and not any(labels.myocardium.any() for labels in case.labels)
    return replace(case, labelled=mapping.labelled - OF_THE_WALL if bare else mapping.labelled)


def _with_groups(exams: Sequence[LabelledExam], groups: Mapping[str, str]) -> list[LabelledExam]:
    """A group given for one exam holds for the patient's others."""
    given = match_rows(list(map(_aliases, exams)), groups)
    if not any(given):
        raise UsageError(
            f'The table of groups matches no patient. It has names such as "{next(iter(groups))}", '
            f'and the data such as "{_aliases(exams[0]).patient_id}".'
        )
    of_patient = {exam.patient: group for exam, group in zip(exams, given, strict=True) if group}
    return [
        replace(exam, group=group or of_patient.get(exam.patient, exam.group))
        for exam, group in zip(exams, given, strict=True)
    ]


def _aliases(exam: LabelledExam) -> Aliases:
    files = (volume.pairs[0].image.path for volume in exam.volumes)
    return Aliases(
        exam.patient, exam.patient_id or exam.patient, (*files, *(volume.name for volume in exam.volumes), exam.name)
    )


def _cases(exam: LabelledExam, read: FrameReader) -> list[Case]:
    frames, findings = [], read.findings
    drawn = [frame for volume in exam.volumes for frame in read(exam, volume)]
    for frame in drawn:
        systolic = frame.phase == Phase.ES or (not frame.phase and cavity_size(frame) < max(map(cavity_size, drawn)))
        if lacking(frame, read.mapping, systolic) and (exam.exported or not frame.whole or len(frame.labels) == 1):
            findings.left_aside["frames with no ventricle in their labelled slices"] += 1
            continue
        try:
            check_frame(frame, read.mapping, systolic)
            frames.append(frame)
        except BadInput as error:
            findings.faults.append(f"{frame.files}: {error}.")
            findings.misfits += findings.faults[-1:] if isinstance(error, Misfit) else []
    if len(frames) == 2:
        # Where the files don't name the phases, ED is the fuller.
        ed, es = sorted(frames, key=lambda one: (one.phase != Phase.ED, one.phase == Phase.ES, -cavity_size(one)))
        with findings.about(f"{ed.files} and {es.files}"):
            if _are_phases(ed, es):
                check_phases(ed, es)
                return [_case(exam, exam.name, {Phase.ED: ed, Phase.ES: es})]
            if exam.layout == ACDC and ed.whole and es.whole and not _on_one_grid(ed, es):
                raise BadInput("their images differ in size, spacing or position")
    if len(drawn) == 2 and all(frame.number is not None and not frame.phase for frame in drawn):
        fuller = max(drawn, key=cavity_size)
        frames = [replace(frame, phase=Phase.ED if frame is fuller else Phase.ES) for frame in frames]
    return [_case(exam, frame.name or exam.name, {Phase.SINGLE: frame}) for frame in frames]


def _are_phases(ed: Frame, es: Frame) -> bool:
    """Of one beat, and each with all its slices: an EF from part of a ventricle would look like any other."""
    numbered = None not in (ed.number, es.number) and not (ed.phase or es.phase)
    told_apart = (ed.phase, es.phase) == (Phase.ED, Phase.ES) or numbered
    return told_apart and ed.whole and es.whole and len(ed.labels) >= _SLICES_FOR_AN_EF and _on_one_grid(ed, es)


def _on_one_grid(one: Frame, other: Frame) -> bool:
    return (
        (one.pixels.shape, one.places) == (other.pixels.shape, other.places)
        and np.allclose(one.grid.spacing or 0, other.grid.spacing or 0, rtol=1e-3)
        and np.allclose(affine_of(one.grid), affine_of(other.grid), atol=0.01)
    )


def _case(exam: LabelledExam, name: str, phases: Mapping[Phase, Frame]) -> Case:
    frames = list(phases.values())
    stack = Stack(
        np.stack([frame.pixels for frame in frames]),
        frames[0].grid,
        tuple(k if frame.number is None else frame.number for k, frame in enumerate(frames)),
        {phase: k for k, phase in enumerate(phases)},
        () if frames[0].whole else (PARTLY_LABELLED,),
    )
    named = frames[0].phase if Phase.SINGLE in phases else None
    return Case(name, exam.patient, exam.group, stack, tuple(frame.labels for frame in frames), named=named)


def _named_apart(cases: Sequence[Case]) -> Iterator[Case]:
    """Files may differ only in what a name leaves out, such as their format."""
    uses = Counter[str]()
    for case in cases:
        uses[case.name] += 1
        yield case if uses[case.name] == 1 else replace(case, name=f"{case.name} #{uses[case.name]}")
