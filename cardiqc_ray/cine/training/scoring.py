"""Predictions against reference masks, on the native grid and over all slices: a row for each exam and slice.

A structure that the reference doesn't label, or the bundle doesn't know, has None for every score.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import get_args

import numpy as np

from cardiqc_ray.cine.flags import interval_flags, stack_flags
from cardiqc_ray.cine.gates.risk import Gate
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.cine.measures import count_voxels, measure
from cardiqc_ray.cine.review.verdicts import concluded
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.dataset import PARTLY_LABELLED
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import GateKind, Recipe
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Row
from cardiqc_ray.methods.shapes import bounds, box_iou, dice, is_open
from cardiqc_ray.methods.stack_shape import base_comes_first

# Each structure that is scored, with its label and its region.
_STRUCTURES = {
    "cavity": (Label.CAVITY, "cavity"),
    "myocardium": (Label.COMPACT, "wall"),
    "trabeculae": (Label.TRABECULAE, "trabeculae"),
    "rv": (Label.RIGHT_VENTRICLE, "right_ventricle"),
}
# Each measure, with the structure that it needs.
_MEASURES = dict.fromkeys(("edv_ml", "esv_ml", "ef_percent", "cavity_ml"), "cavity") | {"mass_g": "myocardium"}
_MEASURES |= {"tv_percent": "trabeculae"} | dict.fromkeys(("rv_edv_ml", "rv_esv_ml", "rv_ef_percent"), "rv")
STRUCTURES, MEASURES = tuple(_STRUCTURES), tuple(_MEASURES)
THIRDS = ("base", "middle", "apex")
# This much of the largest slice's cavity, drawn where the reference has no ventricle, is taken for an atrium.
_BEYOND_SHARE = 0.25


def _overlaps(predicted: LabelMap, reference: LabelMap, labelled: frozenset[Label]) -> Row:
    return {
        f"{name}_dice": dice(predicted.region(region), reference.region(region))
        if label in labelled and region in predicted.schema
        else None
        for name, (label, region) in _STRUCTURES.items()
    }


def worse_dice(row: Row) -> float:
    """Of the cavity and the myocardium, or of whichever is labelled."""
    return min((row[name] for name in ("cavity_dice", "myocardium_dice") if row[name] is not None), default=1)


def thirds(reference: LabelMap, base_first: bool) -> list[str]:
    """Of the slices that the ventricle spans. Those beyond it go with the nearer end."""
    drawn = reference.ventricle if reference.ventricle.any() else reference.right_ventricle
    first, last = np.flatnonzero(drawn.any((1, 2)))[[0, -1]]
    places = (np.arange(len(reference)) - first + 0.5) / (last - first + 1)
    return [THIRDS[k] for k in (3 * (places if base_first else 1 - places)).astype(int).clip(0, 2)]


def compare_slices(case: Case, prediction: Prediction, unreliable_dice: float) -> list[Row]:
    """A box's IoU is None where the reference has no such structure.

    So is the Dice of trabeculae, or of the right ventricle, where neither mask has any.
    """
    rows, base_first = [], base_comes_first(case.labels)
    for phase, seen in prediction.phases.items():
        frame = case.stack.phases[phase]
        reference, labelled = case.labels[frame], case.labelled_in[frame]
        walled = Label.COMPACT in labelled
        for k, (features, found, third) in enumerate(
            zip(seen.features, seen.boxes, thirds(reference, base_first), strict=True)
        ):
            ours, theirs = seen.labels[k], reference[k]
            overlaps = _overlaps(ours, theirs, labelled)
            rv_unreliable = None if overlaps["rv_dice"] is None else overlaps["rv_dice"] < unreliable_dice
            for name in ("trabeculae", "rv"):
                if not any(one.count(_STRUCTURES[name][0]) for one in (ours, theirs)):
                    overlaps[f"{name}_dice"] = None
            ventricle, cavity = bounds(theirs.ventricle) if walled else None, bounds(theirs.cavity)
            drawn = theirs.ventricle.any() or (features["segmented"] if walled else ours.cavity.any())
            outcome = {
                "third": third,
                "both_empty": not (drawn and Label.CAVITY in case.labelled),
                "unreliable": worse_dice(overlaps) < unreliable_dice,
                "rv_unreliable": rv_unreliable,
                "open_ring": walled and is_open(theirs),
                "lv_iou": ventricle and box_iou(found.ventricle, ventricle),
                "cavity_iou": cavity and box_iou(found.cavity, cavity),
            }
            rows.append({"phase": phase, "slice_index": k} | overlaps | outcome | count_voxels(ours) | features)
    return rows


def compare_exam(case: Case, prediction: Prediction) -> Row:
    """3D Dice averaged over the phases, each measure beside the reference's, and the flags that the masks raise."""
    reference, spacing = {phase: case.labels[k] for phase, k in case.stack.phases.items()}, case.stack.grid.spacing
    # `curate` gives no mask where it finds no heart, so that scores 0.
    predicted = {
        phase: replace(seen.labels, values=seen.labels.values * prediction.has_heart)
        for phase, seen in prediction.phases.items()
    }
    overlaps = [
        _overlaps(predicted[phase], reference[phase], case.labelled_in[k]) for phase, k in case.stack.phases.items()
    ]
    row: Row = {
        "group": case.group,
        "data_set": case.data_set,
        "phase": case.named,
        "heart_found": prediction.has_heart,
    }
    for name in overlaps[0]:
        scored = [one[name] for one in overlaps if one[name] is not None]
        row[name] = float(np.mean(scored)) if scored else None
    beyond = any(_reaches_beyond(predicted[phase], reference[phase]) for phase in reference)
    row["beyond_ventricle"] = None if row["cavity_dice"] is None else beyond
    ours, theirs = (measure(masks, spacing) for masks in (predicted, reference))
    row["flags"] = " ".join(
        stack_flags(predicted, spacing, ours, prediction.blank_slices, None, prediction.stray_share)
    )
    for name, structure in _MEASURES.items():
        # A stack that lacks slices doesn't add up to a ventricle.
        known = row[f"{structure}_dice"] is not None and PARTLY_LABELLED not in case.stack.flags
        row |= {name: ours[name] if known else None, f"reference_{name}": theirs[name] if known else None}
    return row


def _reaches_beyond(predicted: LabelMap, reference: LabelMap) -> bool:
    outside = predicted.cavity.sum((1, 2))[~reference.ventricle.any((1, 2))]
    return bool(outside.sum() > _BEYOND_SHARE * reference.cavity.sum((1, 2)).max())


def compare(
    cases: Sequence[Case], predictions: Sequence[Prediction], unreliable_dice: float
) -> tuple[list[Row], list[Row]]:
    """The rows of the exams and of their slices. Both number the `exam`, by its place in `cases`, and its `patient`."""
    exams, slices, numbers = [], [], dict[str, int]()
    for exam, (case, prediction) in enumerate(zip(cases, predictions, strict=True)):
        who = {"patient": numbers.setdefault(case.patient, len(numbers)), "exam": exam}
        who |= {"other_convention": case.other_convention}
        exams.append(who | compare_exam(case, prediction))
        slices += [who | row for row in compare_slices(case, prediction, unreliable_dice)]
    return exams, slices


def exam_names(exams: Sequence[Row], cases: Sequence[Case]) -> list[Row]:
    """Who each number is. This is private."""
    return [{"patient": row["patient"], "exam": row["exam"], "name": cases[row["exam"]].name} for row in exams]


def judged(slices: Sequence[Row], gates: Gates, chosen: GateKind) -> list[Row]:
    """With the verdict of the `chosen` gate, and KIND_quality and KIND_keep of each gate that the bundle has."""
    rows = [row | right for row, right in zip(slices, gates.judge_right(slices), strict=True)]
    kinds: Sequence[GateKind] = get_args(GateKind) if gates.cleaning else ("risk",)
    for kind in kinds if rows else ():
        for row, verdict in zip(rows, gates.judge(slices, kind), strict=True):
            row |= {f"{kind}_quality": verdict.quality, f"{kind}_keep": verdict.keep}
            row |= asdict(verdict) if kind == chosen else {}
    return rows


def judged_by(chosen: GateKind, gate: Gate, recipe: Recipe) -> Row:
    """What scores record of how the slices were judged."""
    return {"gate": chosen, "max_risk": gate.max_risk, "unreliable_dice": recipe.gate.unreliable_dice}


def by_exam(slices: Sequence[Row]) -> dict[int, list[Row]]:
    own = defaultdict[int, list[Row]](list)
    for row in slices:
        own[row["exam"]].append(row)
    return own


def with_trust(exams: Sequence[Row], slices: Sequence[Row], interval: EfInterval | None, widest: float) -> list[Row]:
    """With `ef_low`, `ef_high` and `trusted`, as `curate` gives them. The slices have been `judged`."""
    own, rows = by_exam(slices), []
    for exam in exams:
        row: Row = exam | {"ef_low": None, "ef_high": None, "calibrated": bool(interval)}
        row |= interval.around(row["ef_percent"], own[row["exam"]]) if interval else {}
        stack = concluded(row | {"flags": row["flags"].split() + interval_flags(row, widest)}, own[row["exam"]])
        rows.append(row | {"flags": " ".join(stack["flags"]), "trusted": stack["trusted"]})
    return rows
