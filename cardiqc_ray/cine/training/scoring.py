"""Compares predictions with reference masks, on the native grid and over all slices: a row for each exam and slice.

Both masks are measured, and the model's is judged, by the steps in cine/pipeline.py that `curate` runs.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypedDict, TypeVar, cast, get_args

import numpy as np

from cardiqc_ray.cine.gates.risk import Gate
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.measures import count_voxels
from cardiqc_ray.cine.pipeline import CINE
from cardiqc_ray.cine.rows import CineRows, CineSlice, CineStack, MaskedCine
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import PARTLY_LABELLED
from cardiqc_ray.cine.training.predictions import Predicted, given_masks
from cardiqc_ray.cine.training.records import (
    DiceColumn,
    DiceScores,
    ExamKey,
    ExamVerdict,
    FoundFrames,
    GateSettings,
    ScoredExam,
    ScoredSlice,
)
from cardiqc_ray.cine.types import Prediction, Verdict
from cardiqc_ray.core.config import GateKind, Recipe
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.masked_stack import FrameMask, MaskedStack
from cardiqc_ray.core.types import Grid, Phase
from cardiqc_ray.methods.shapes import bounds, box_iou, dice, is_open, slice_areas
from cardiqc_ray.methods.stack_shape import base_comes_first

# Each structure that is scored, by its column: the label that the reference needs, and the region that is compared.
DICE_COLUMNS: dict[DiceColumn, tuple[Label, str]] = {
    "cavity_dice": (Label.CAVITY, "cavity"),
    "myocardium_dice": (Label.COMPACT, "wall"),
    "trabeculae_dice": (Label.TRABECULAE, "trabeculae"),
    "rv_dice": (Label.RIGHT_VENTRICLE, "right_ventricle"),
}
Measure = Literal[
    "edv_ml", "esv_ml", "ef_percent", "cavity_ml", "mass_g", "tv_percent", "rv_edv_ml", "rv_esv_ml", "rv_ef_percent"
]
MEASURES: tuple[Measure, ...] = get_args(Measure)
# The columns that hold the two ends of each measure's interval.
INTERVALS: dict[Measure, tuple[str, str]] = {
    "ef_percent": ("ef_low", "ef_high"),
    "edv_ml": ("edv_low_ml", "edv_high_ml"),
    "esv_ml": ("esv_low_ml", "esv_high_ml"),
    "rv_ef_percent": ("rv_ef_low", "rv_ef_high"),
    "rv_edv_ml": ("rv_edv_low_ml", "rv_edv_high_ml"),
    "rv_esv_ml": ("rv_esv_low_ml", "rv_esv_high_ml"),
}
THIRDS = ("base", "middle", "apex")
# Cavity drawn beyond the reference's ventricle is taken for an atrium, from this share of the largest slice's cavity.
_BEYOND_VENTRICLE_SHARE = 0.25

RowT = TypeVar("RowT", bound=ExamKey)


class ExamName(TypedDict):
    """A row of private/names.parquet, which says who each number is."""

    patient: int
    exam: int
    name: str


class Compared(NamedTuple):
    """The rows of some exams and of their slices before any verdict, and each exam as `curate` would measure it."""

    exams: list[ScoredExam]
    slices: list[ScoredSlice]
    stacks: list[MaskedCine]

    def in_folds(self, folds: Sequence[int]) -> "Compared":
        """Add the column `fold`, given for each exam."""
        exams = [row | {"fold": folds[row["exam"]]} for row in self.exams]
        return Compared(exams, [row | {"fold": folds[row["exam"]]} for row in self.slices], self.stacks)


def compare(
    cases: Sequence[Case],
    predictions: Sequence[Predicted],
    unreliable_dice: float,
    found: Mapping[int, Predicted | None] | None = None,
) -> Compared:
    """Compare each prediction with its case. Patients are numbered in the order in which they first appear.

    `found` is as `predict_as_curated` gives it. Those cases are measured and judged in the frames that were found.
    """
    compared, numbers, found = Compared([], [], []), dict[str, int](), found or {}
    for exam, (case, prediction) in enumerate(zip(cases, predictions, strict=True)):
        patient = numbers.setdefault(case.patient, len(numbers))
        key = ExamKey(patient=patient, exam=exam, other_convention=case.other_convention)
        measured = found.get(exam, prediction) or replace(prediction, has_heart=False)
        frames = _found_frames(case, found.get(exam))
        compared.exams.append({**key, **compare_exam(case, prediction, measured), **frames})
        compared.slices.extend({**key, **row} for row in compare_slices(case, prediction, unreliable_dice))
        stack = measured.masked()
        compared.stacks.append(replace(stack, columns=stack.columns | {"bsa_m2": case.bsa_m2}))
    return compared


def _found_frames(case: Case, found: Predicted | None) -> FoundFrames:
    if not (found and Phase.ES in found.phases):
        return cast(FoundFrames, dict.fromkeys(FoundFrames.__annotations__))
    (true_ed, true_es), count = case.stack.frame_numbers, found.facts.columns["n_frames"] or 1
    ed, es = found.phases[Phase.ED].frame, found.phases[Phase.ES].frame
    ed_off, es_off = (min(apart % count, -apart % count) for apart in (ed - true_ed, es - true_es))
    return FoundFrames(
        ed_frame=ed,
        reference_ed_frame=true_ed,
        es_frame=es,
        reference_es_frame=true_es,
        ed_frames_off=ed_off,
        es_frames_off=es_off,
    )


def _measures(masks: Mapping[Phase, LabelMap], grid: Grid) -> CineStack:
    """Measure masks of whose slices nothing else is known."""
    phases = {phase: FrameMask(0, labels, [CineSlice()] * len(labels)) for phase, labels in masks.items()}
    return CINE.from_masks(CineSettings(), MaskedStack(phases, grid, CineStack())).stack


def compare_exam(case: Case, prediction: Prediction, measured: Predicted | None = None) -> ScoredExam:
    """Score one exam: its 3D Dice, and each measure beside the reference's. `with_trust` completes the flags.

    The measures are those of `measured`, where that isn't the `prediction` of the labelled frames.
    """
    seen, grid = (measured, measured.facts.grid) if measured else (prediction, case.stack.grid)
    predicted, summed = given_masks(prediction), given_masks(seen)
    reference = {phase: case.labels[k] for phase, k in case.stack.phases.items()}
    by_phase = [
        _dice_scores(predicted[phase], reference[phase], case.labelled_in[k]) for phase, k in case.stack.phases.items()
    ]
    row = ScoredExam(group=case.group, data_set=case.data_set, phase=case.named, heart_found=seen.has_heart)
    for name in DICE_COLUMNS:
        known = [score for scores in by_phase if (score := scores[name]) is not None]
        row[name] = float(np.mean(known)) if known else None
    # `curate` may put a stack together from more files than the labelled ones.
    comparable = all(len(summed.get(phase, ())) == len(labels) for phase, labels in reference.items())
    beyond = any(_reaches_beyond((summed if comparable else predicted)[phase], reference[phase]) for phase in reference)
    row["beyond_ventricle"] = None if row["cavity_dice"] is None else beyond
    ours, true = _measures(summed, grid), _measures(reference, case.stack.grid)
    row["flags"] = " ".join(ours["flags"])

    def pair(name: Measure, needs: DiceColumn) -> tuple[float | None, float | None]:
        # A stack that lacks slices doesn't add up to a ventricle.
        unknown = row[needs] is None or PARTLY_LABELLED in case.stack.flags
        return (None, None) if unknown else (ours[name], true[name])

    row["edv_ml"], row["reference_edv_ml"] = pair("edv_ml", "cavity_dice")
    row["esv_ml"], row["reference_esv_ml"] = pair("esv_ml", "cavity_dice")
    row["ef_percent"], row["reference_ef_percent"] = pair("ef_percent", "cavity_dice")
    row["cavity_ml"], row["reference_cavity_ml"] = pair("cavity_ml", "cavity_dice")
    row["mass_g"], row["reference_mass_g"] = pair("mass_g", "myocardium_dice")
    row["tv_percent"], row["reference_tv_percent"] = pair("tv_percent", "trabeculae_dice")
    row["rv_edv_ml"], row["reference_rv_edv_ml"] = pair("rv_edv_ml", "rv_dice")
    row["rv_esv_ml"], row["reference_rv_esv_ml"] = pair("rv_esv_ml", "rv_dice")
    row["rv_ef_percent"], row["reference_rv_ef_percent"] = pair("rv_ef_percent", "rv_dice")
    return row


def compare_slices(case: Case, prediction: Prediction, unreliable_dice: float) -> list[ScoredSlice]:
    """Score each slice of each phase: its Dice, its boxes' IoU, and whether its mask is unreliable."""
    rows, base_first = list[ScoredSlice](), base_comes_first(case.labels)
    for phase, mask in prediction.phases.items():
        frame = case.stack.phases[phase]
        labelled = case.labelled_in[frame]
        has_wall = Label.COMPACT in labelled
        for k, third in enumerate(thirds(case.labels[frame], base_first)):
            predicted, reference = mask.labels[k], case.labels[frame][k]
            features, boxes = mask.features[k], mask.boxes[k]
            scores = _dice_scores(predicted, reference, labelled)
            rv_unreliable = None if scores["rv_dice"] is None else scores["rv_dice"] < unreliable_dice
            for name in ("trabeculae_dice", "rv_dice"):
                if not any(labels.count(DICE_COLUMNS[name][0]) for labels in (predicted, reference)):
                    scores[name] = None
            ventricle, cavity = bounds(reference.ventricle) if has_wall else None, bounds(reference.cavity)
            drawn = reference.ventricle.any() or (features["segmented"] if has_wall else predicted.cavity.any())
            outcome = ScoredSlice(
                third=third,
                both_empty=not (drawn and Label.CAVITY in case.labelled),
                unreliable=lower_dice(scores) < unreliable_dice,
                rv_unreliable=rv_unreliable,
                open_ring=has_wall and is_open(reference),
                lv_iou=box_iou(boxes.ventricle, ventricle) if ventricle else None,
                cavity_iou=box_iou(boxes.cavity, cavity) if cavity else None,
            )
            rows.append({"phase": phase, "slice_index": k, **scores, **outcome, **count_voxels(predicted), **features})
    return rows


def _dice_scores(predicted: LabelMap, reference: LabelMap, labelled: frozenset[Label]) -> DiceScores:
    scores = DiceScores()
    for name, (label, region) in DICE_COLUMNS.items():
        known = label in labelled and region in predicted.schema
        scores[name] = dice(predicted.region(region), reference.region(region)) if known else None
    return scores


def lower_dice(scores: DiceScores) -> float:
    """Return the lower of the cavity's and the myocardium's Dice, leaving out either if it isn't labelled."""
    return min((score for score in (scores["cavity_dice"], scores["myocardium_dice"]) if score is not None), default=1)


def thirds(reference: LabelMap, base_first: bool) -> list[str]:
    """Name the third of the ventricle that each slice lies in. Slices beyond the ventricle go with the nearer end."""
    drawn = reference.ventricle if reference.ventricle.any() else reference.right_ventricle
    first, last = np.flatnonzero(drawn.any((1, 2)))[[0, -1]]
    places = (np.arange(len(reference)) - first + 0.5) / (last - first + 1)
    return [THIRDS[k] for k in (3 * (places if base_first else 1 - places)).astype(int).clip(0, 2)]


def _reaches_beyond(predicted: LabelMap, reference: LabelMap) -> bool:
    outside = slice_areas(predicted.cavity)[~reference.ventricle.any((1, 2))]
    return bool(outside.sum() > _BEYOND_VENTRICLE_SHARE * slice_areas(reference.cavity).max())


def judged(slices: Sequence[ScoredSlice], gates: Gates, chosen: GateKind) -> list[ScoredSlice]:
    """Add the verdict of each gate that the bundle has. The `chosen` gate's also fills `keep` and `reason`."""
    rows: list[ScoredSlice] = [{**row, **right} for row, right in zip(slices, gates.judge_right(slices), strict=True)]
    kinds: Sequence[GateKind] = get_args(GateKind) if gates.cleaning else ("risk",)
    for kind in kinds if rows else ():
        for row, verdict in zip(rows, gates.judge(slices, kind), strict=True):
            row.update(verdict_columns(verdict, kind, kind == chosen))
    return rows


def verdict_columns(verdict: Verdict, kind: GateKind, chosen: bool) -> ScoredSlice:
    """Put one gate's verdict into the columns that are named after it, and if it is `chosen`, into the general ones."""
    columns = {
        "risk": ScoredSlice(risk_quality=verdict.quality, risk_keep=verdict.keep),
        "published": ScoredSlice(published_quality=verdict.quality, published_keep=verdict.keep),
        "cleaning": ScoredSlice(cleaning_quality=verdict.quality, cleaning_keep=verdict.keep),
    }[kind]
    if chosen:
        columns |= {"quality": verdict.quality, "risk": verdict.risk, "keep": verdict.keep, "reason": verdict.reason}
    return columns


def gate_settings(chosen: GateKind, gate: Gate, recipe: Recipe) -> GateSettings:
    return GateSettings(gate=chosen, max_risk=gate.max_risk, unreliable_dice=recipe.gate.unreliable_dice)


def measured_slices(compared: Compared) -> list[ScoredSlice]:
    """List the slices that the exams' measures are summed over. They aren't the scored ones where frames were found."""
    return [
        {**ScoredSlice(exam=exam, phase=phase, slice_index=index), **row}
        for exam, stack in enumerate(compared.stacks)
        for phase, mask in stack.phases.items()
        for index, row in enumerate(mask.slices)
    ]


def judge_masks(stack: MaskedCine, slices: Sequence[CineSlice], settings: CineSettings) -> CineRows:
    """Measure and judge a stack as `curate` does. `slices` add their verdicts to its slices, by phase and index."""
    verdicts = {
        (row["phase"], row["slice_index"]): row | {"model_keep": row["keep"], "model_reason": row["reason"]}
        for row in slices
    }
    phases = {
        phase: replace(mask, slices=[row | verdicts[phase, index] for index, row in enumerate(mask.slices)])
        for phase, mask in stack.phases.items()
    }
    return CINE.from_measures(settings, CINE.from_masks(settings, replace(stack, phases=phases)))


def with_trust(
    exams: Sequence[ScoredExam], slices: Sequence[ScoredSlice], stacks: Sequence[MaskedCine], settings: CineSettings
) -> list[ScoredExam]:
    """Add the flags, the intervals and `trusted`. The slices must be those of `stacks`, with their verdicts."""
    exam_slices, rows = by_exam(slices), list[ScoredExam]()
    for exam in exams:
        final = judge_masks(stacks[exam["exam"]], exam_slices[exam["exam"]], settings).stack
        unscored = {end for name, ends in INTERVALS.items() if exam[name] is None for end in ends}
        verdict = {name: None if name in unscored else final.get(name) for name in ExamVerdict.__annotations__}
        rows.append({**exam, **cast(ExamVerdict, verdict), "flags": " ".join(final["flags"])})
    return rows


def by_exam(slices: Sequence[ScoredSlice]) -> dict[int, list[ScoredSlice]]:
    grouped = defaultdict[int, list[ScoredSlice]](list)
    for row in slices:
        grouped[row["exam"]].append(row)
    return grouped


def in_convention(rows: Sequence[RowT]) -> list[RowT]:
    """Select the rows whose reference is drawn in the bundle's convention."""
    return [row for row in rows if not row["other_convention"]]


def by_fold(rows: Sequence[RowT]) -> Iterator[tuple[list[RowT], list[RowT]]]:
    """Yield each fold's rows, with those to fit on without it: the other folds' rows in the bundle's convention."""
    for fold in sorted({row["fold"] for row in rows}):
        yield [row for row in rows if row["fold"] == fold], [row for row in in_convention(rows) if row["fold"] != fold]


def exams_with_ef(exams: Sequence[ScoredExam]) -> list[ScoredExam]:
    """Select the exams for which both the prediction and the reference have an EF."""
    return [row for row in exams if None not in (row["ef_percent"], row["reference_ef_percent"])]


def exam_names(exams: Sequence[ScoredExam], cases: Sequence[Case]) -> list[ExamName]:
    return [ExamName(patient=row["patient"], exam=row["exam"], name=cases[row["exam"]].name) for row in exams]
