"""From a run to the files of an export: choose the cohort, read its images again, and write each case."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray import __version__
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.audit.compare import (
    AUDIT_FILE,
    REFERENCES_FILE,
    SCORES,
    audited_label_mapping,
    reference_id,
)
from cardiqc_ray.core.errors import BadInput, CardiqcError, InputError, NotOurs, UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.manifest import StackRef, Status
from cardiqc_ray.core.pipeline import pipeline_name
from cardiqc_ray.core.types import Action, Array, Decision, Phase, Row, Stack, frame_of
from cardiqc_ray.export import nnunet, pictures
from cardiqc_ray.export.cases import (
    ExportCase,
    File,
    Structure,
    label_map_file,
    renumbered,
    structures_of,
    without_trabeculae,
)
from cardiqc_ray.export.kinds import EXPORT_KINDS, ExportKind
from cardiqc_ray.export.spreadsheet import encode_csv
from cardiqc_ray.export.where import select
from cardiqc_ray.labelled.references import References
from cardiqc_ray.methods.enhancement import window
from cardiqc_ray.methods.pixels import usable_pixels
from cardiqc_ray.review.corrected_stacks import Corrector
from cardiqc_ray.review.edited_files import refuse_edits
from cardiqc_ray.review.reviewed_run import ReviewedRun
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.masks import read_mask
from cardiqc_ray.run.steps import with_spacing
from cardiqc_ray.storage.store import Store
from cardiqc_ray.storage.tables import read_table

_SLICE = ["stack_id", "phase", "slice_index"]
_INDEX = pa.schema(
    [(name, pa.string()) for name in ("file", "stack_id", "subject_id", "phase")]
    + [(name, pa.int32()) for name in ("frame", "slice_index", "fold")]
    + [("pixel_mm", pa.float64()), ("corrected", pa.bool_())]
)


@dataclass(frozen=True)
class Member:
    """A row of the stacks table, and for each of its phases in the cohort, which slices may be learnt from.

    `references` has the ID of each phase's reference mask, where those are exported.
    `left_only` marks the slices of which only the left ventricle can be learnt from, as where the right may be wrong.
    `corrected` marks those whose mask a person set.
    """

    stack: Row
    usable: dict[str, Array] = field(default_factory=dict)
    references: dict[str, str] = field(default_factory=dict)
    left_only: dict[str, Array] = field(default_factory=dict)
    corrected: dict[str, Array] = field(default_factory=dict)


@dataclass
class Outcome:
    """`slices` counts those that can be learnt from. `left_out` counts the phases that the filter chose in vain.

    `corrections` says what people corrected, by the ID of each stack that was exported with their masks or measures.
    """

    exams: int = 0
    stacks: int = 0
    phases: int = 0
    slices: int = 0
    withheld_slices: int = 0
    corrections: dict[str, str] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def kind_of_export(curated: ReviewedRun) -> ExportKind:
    return EXPORT_KINDS[pipeline_name(curated.description)]


def choose(curated: ReviewedRun, where: str | None, outcome: Outcome) -> tuple[pa.Table, Array]:
    """The slices table with the label audit's columns, and which of its rows pass the filter."""
    slices = curated.slices
    stacks = curated.stacks.take(pc.index_in(slices["stack_id"], curated.stacks["stack_id"]))
    if curated.description.get("audit"):
        # By image too: the audit of pixels that have since been replaced says nothing of the new ones.
        keys = slices.select(_SLICE).append_column("image_id", stacks["image_id"])
        joined = keys.append_column("row", pa.array(np.arange(len(keys))))
        joined = joined.join(read_table(curated.path / AUDIT_FILE), keys.column_names).sort_by("row")
        for name in SCORES.names:
            slices = slices.append_column(name, joined[name])
    if not len(slices):
        raise CardiqcError(f"{curated.path} has no curated stack to export.")
    if pending := len(curated.stacks.filter(pc.field("status") == Status.PENDING.value)):
        outcome.notes.append(f"The run isn't finished: {pending:,} stacks are still to be curated, and aren't here.")
    if where is None:
        return slices, np.ones(len(slices), bool)
    both = slices
    for name in stacks.drop_columns(["stack_id", "reason"]).column_names:
        both = both.append_column(f"stack_{name}" if name in slices.column_names else name, stacks[name])
    if curated.exams is not None:
        exams = curated.exams.take(pc.index_in(stacks["exam_id"], curated.exams["exam_id"]))
        for name in [name for name in exams.column_names if name not in both.column_names]:
            both = both.append_column(name, exams[name])
    selection = select(both, where)
    outcome.notes += selection.notes
    if not selection.chosen.any():
        raise CardiqcError(" ".join(["--where selects no slice.", *selection.notes]))
    return slices, selection.chosen


def members_of(
    curated: ReviewedRun, slices: pa.Table, chosen: Array, kind: str, by_reference: bool, outcome: Outcome
) -> list[Member]:
    """The phases in which the filter chose a slice, but for those that this export can't hold."""
    own_kind, corrected = kind_of_export(curated), slices["corrected"].to_numpy() & (not by_reference)
    usable = chosen & (slices["keep"].to_numpy() | own_kind.despite_verdict(slices))
    left_only = np.zeros(len(slices), bool) if by_reference else own_kind.partly_labelled(slices)
    # A picture can't say that a part of it isn't labelled, and without a left ventricle no part would be.
    if left_only.any():
        usable &= ~left_only | (slices["segmented"].to_numpy() & (kind not in ("png", "yolo")))
    audits: dict[tuple[str, ...], Row] = {}
    if by_reference:
        usable &= slices["suspicion"].is_valid().to_numpy()  # The audit scores exactly the slices that have a mask.
        if doubted := int((usable & slices["finding"].is_valid().to_numpy()).sum()):
            outcome.notes.append(
                f'The label audit doubts {doubted:,} kept slices. --where "finding is None" leaves them out.'
            )
        rows = read_table(curated.path / REFERENCES_FILE).to_pylist()
        audits = {(row["stack_id"], row["image_id"], row["phase"]): row for row in rows}
    phases, members = slices["phase"].to_numpy(), []
    for stack in curated.stacks.to_pylist():
        member, rows = Member(stack), np.array(curated.spans.get(stack["stack_id"], ()), int)
        for phase in np.unique(phases[rows[chosen[rows]]]).tolist():
            own, audit = usable[rows[phases[rows] == phase]], audits.get((stack["stack_id"], stack["image_id"], phase))
            if by_reference and not audit:
                raise CardiqcError("Some stacks were curated after the label audit. Run cardiqc curate --labels again.")
            if by_reference and _was_moved(curated, stack["stack_id"], phase):
                outcome.left_out["a reviewer moved it to another frame than the reference mask's"] += 1
            elif reason := _why_not(stack, own, audit, kind):
                outcome.left_out[reason] += 1
            else:
                member.usable[phase], member.left_only[phase] = own, left_only[rows[phases[rows] == phase]]
                member.corrected[phase] = corrected[rows[phases[rows] == phase]]
                member.references.update({phase: audit["reference_id"]} if audit else {})
        members += [member] if member.usable else []
    if kind == "nnunet":
        members = _without_mixed_spacing(members, outcome)
    if not any(usable.any() for member in members for usable in member.usable.values()):
        raise CardiqcError(nothing_left(outcome))
    return members


def _was_moved(curated: ReviewedRun, stack_id: str, phase: str) -> bool:
    remade = curated.remade.get(stack_id)
    return any(row.get("moved") for row in remade.slices if row["phase"] == phase) if remade else False


def _without_mixed_spacing(members: list[Member], outcome: Outcome) -> list[Member]:
    """nnU-Net would take a stack with no spacing for 1 mm cubes, and resample it to the others' scale."""
    spaced = [member for member in members if "no_spacing" not in member.stack["flags"]]
    if spaced and (lacking := sum(len(one.usable) for one in members) - sum(len(one.usable) for one in spaced)):
        outcome.left_out["it has no spacing, and other stacks have one: curate it with --spacing"] += lacking
    return spaced or members


def _why_not(stack: Row, usable: Array, audit: Row | None, kind: str) -> str | None:
    if kind == "dicom-seg" and stack["format"] != "dicom":
        return "not from DICOM, so a SEG has no images to name"
    if audit and audit["status"] != Status.OK:
        return audit["reason"]
    if not usable.any() and stack["review"] == Action.REJECT:
        return "its stack was rejected in review"
    return "it has no kept slice" if not usable.any() and kind in ("yolo", "png") else None


def nothing_left(outcome: Outcome) -> str:
    reasons = "".join(f"\n  {count:>7,} phases: {reason}" for reason, count in outcome.left_out.most_common())
    return f"No kept slice is left to export.{reasons}"


def structures_in(curated: ReviewedRun, by_reference: bool, merged: bool) -> list[Structure]:
    """Trabeculae that are `merged` are part of the cavity."""
    description = curated.description
    if not by_reference:
        ours = kind_of_export(curated).structures(curated)
        return without_trabeculae(ours) if merged else ours
    if not (mapping := audited_label_mapping(description)):
        raise UsageError("This run has no reference masks. Run cardiqc curate again with --labels first.")
    return structures_of(mapping, description["audit"]["values"])


@dataclass(frozen=True)
class Reread:
    """Gives a member's cases, if its images and masks are still those that were judged."""

    run: RunFolder
    store: Store
    refs: Mapping[str, StackRef]
    references: References | None
    spacing: list[float] | None
    structures: list[Structure]
    corrector: Corrector
    decisions: Mapping[str, Sequence[Decision]]

    def __call__(self, member: Member) -> list[ExportCase]:
        stack_id = member.stack["stack_id"]
        if not self.references:
            refuse_edits(self.run.path, stack_id, self.corrector.corrections, self.decisions.get(stack_id, ()))
        try:
            stack, not_slices = self._stack(member.stack)
            return [self._case(member, phase, stack, not_slices) for phase in member.usable]
        except InputError as error:
            raise CardiqcError(
                f"Stack {stack_id} isn't as it was curated: {error}. Nothing was exported. Run cardiqc curate "
                f"{'--labels ' if self.references else ''}again, or leave it out: --where \"stack_id != '{stack_id}'\""
            ) from error

    def _stack(self, row: Row) -> tuple[Stack, tuple[int, ...]]:
        ref = self.refs[row["stack_id"]]
        if ref.refusal:
            raise BadInput(ref.refusal.reason)
        stack, not_slices = read_stack(self.store, ref)
        if self.run.image_id(stack.digest) != row["image_id"]:
            raise BadInput("its pixels have changed")
        return usable_pixels(with_spacing(stack, self.spacing)), not_slices

    def _case(self, member: Member, phase: str, stack: Stack, not_slices: tuple[int, ...]) -> ExportCase:
        stack_id, frame = member.stack["stack_id"], frame_of(member.stack, phase)
        mask = read_mask(self.run.path, stack_id, phase, stack.grid).values
        if frame not in stack.frame_numbers or mask.shape != stack.pixels.shape[1:]:
            raise BadInput("its frames or its shape have changed")
        if self.references:
            reference = self.references.read(self.refs[stack_id], frame, not_slices)
            if reference_id(self.run, reference) != member.references[phase]:
                raise BadInput("its reference mask has changed since the label audit")
            mask = reference.values
        elif member.stack["corrected"]:
            mask = self.corrector.masks(member.stack, self.decisions[stack_id]).phases[Phase(phase)].labels.values
        pixels = stack.pixels[stack.frame_numbers.index(frame)].astype(np.float32)
        # Pixels that were filled in are no images to learn from.
        filled = [*stack.missing_slices, *(k for own, k in stack.missing_images if stack.frame_numbers[own] == frame)]
        usable = member.usable[phase] & ~np.isin(np.arange(len(pixels)), filled)
        unsure = member.left_only[phase][:, None, None] & ~LabelMap(mask).ventricle
        values, corrected = renumbered(mask, self.structures), bool(member.corrected[phase].any())
        return ExportCase(stack_id, phase, frame, pixels, values, usable, stack.grid, unsure, corrected)


@dataclass(frozen=True)
class Writer:
    """`folds` has each stack's. `derived` says that the masks' trabeculae come from an intensity rule."""

    kind: str
    reread: Reread
    folds: Mapping[str, int]
    of_the_run: ExportKind
    clip_percentile: float
    derived: bool
    licence: str
    outcome: Outcome

    def files(self, members: Iterable[Member]) -> Iterator[File]:
        index, cases, outcome, structures = list[Row](), dict[str, int](), self.outcome, self.reread.structures
        validated = len(set(self.folds.values())) > 1
        for member in members:
            for case in self.reread(member):
                fold = self.folds[case.stack_id]
                try:
                    files, images = self._write(case, "val" if validated and fold == 0 else "train")
                except NotOurs as error:
                    outcome.left_out[str(error)] += 1
                    continue
                yield from files
                cases[case.name] = fold
                which = {name: member.stack[name] for name in ("stack_id", "subject_id")}
                which |= {"phase": case.phase, "frame": case.frame, "fold": fold}
                drawn = member.corrected[case.phase]
                index += [
                    which | {"corrected": drawn[row.get("slice_index", ...)].any().item()} | row for row in images
                ]
                if member.stack["corrected"] and not self.reread.references:
                    outcome.corrections[case.stack_id] = member.stack["correction"]
                outcome.slices += int(case.usable.sum())
                outcome.withheld_slices += int((~case.usable).sum())
        if not outcome.slices:
            raise CardiqcError(nothing_left(outcome))
        outcome.stacks, outcome.phases = len({row["stack_id"] for row in index}), len(cases)
        yield "index.csv", encode_csv(pa.Table.from_pylist(index, _INDEX))
        if self.kind != "yolo" and self.of_the_run.label_map:
            yield label_map_file(structures, self.derived)
        if self.kind == "nnunet":
            description = " ".join([self.of_the_run.description, *outcome.notes])
            yield from nnunet.dataset_files(cases, structures, description, self.licence, self.of_the_run.channel)
        elif self.kind == "yolo":
            yield pictures.yolo_description(structures, validated)

    def _write(self, case: ExportCase, split: str) -> tuple[list[File], list[Row]]:
        """The case's files, and what the index says of each image among them."""
        structures, spacing = self.reread.structures, case.grid.spacing
        if self.kind == "dicom-seg":
            from cardiqc_ray.export.dicom_seg import seg_file  # highdicom takes a second to import.

            file = seg_file(case, structures, self.derived, self.reread.store, self.reread.refs[case.stack_id])
            return [file], [{"file": file[0]}]
        if self.kind == "nnunet":
            files = list(nnunet.case_files(case, structures))
            return files, [{"file": files[0][0]}]
        case = replace(case, pixels=window(case.pixels, self.clip_percentile))
        pairs = pictures.png_files(case, split) if self.kind == "png" else pictures.yolo_files(case, split, structures)
        return list(pairs), [
            {"file": pictures.image_name(case, split, k), "slice_index": k, "pixel_mm": spacing and min(spacing[1:])}
            for k in np.flatnonzero(case.usable).tolist()
        ]


def description_file(curated: ReviewedRun, asked: Row, outcome: Outcome) -> File:
    made = {"cardiqc": __version__, "bundle": curated.description["bundle"]["hash"], "max_risk": curated.max_risk}
    made["licence_of_weights"] = curated.description["bundle"]["licence_of_data"]
    return "export.json", json.dumps(asked | made | vars(outcome), indent=1).encode() + b"\n"
