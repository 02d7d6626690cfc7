"""Scores from the rows of exams and slices, each with its 95% interval from a bootstrap over patients."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cardiqc_ray.cine.training import baselines
from cardiqc_ray.cine.training.scoring import MEASURES, STRUCTURES, THIRDS
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn import metrics
from cardiqc_ray.learn.intervals import Columns, bootstrap, numeric_columns
from cardiqc_ray.learn.metrics import error_figures, mean, patient_mean

_DICE = [f"{structure}_dice" for structure in STRUCTURES]
CORRELATED = (
    *("position", "lv_confidence", "cavity_confidence", "lv_area_share", "cavity_area_share"),
    *("view_agreement", "risk", *_DICE[:3]),
)
_WRONG_EF, _WRONG_EDV = 5, 0.1
_IOU_LEVELS = np.linspace(0.5, 0.95, 10)


def summarise(exams: Sequence[Row], slices: Sequence[Row]) -> Row:
    """Of the exams in the bundle's own convention, with each data set's beside them.

    A patient with several exams counts once in a mean over exams. Slices that are empty in both masks are counted
    apart: they would flatter the gate.
    """
    sets, everyone = _by_data_set(exams, slices), len({row["patient"] for row in exams})
    exams, slices = ([row for row in own if not row["other_convention"]] or own for own in (exams, slices))
    seen = [row for row in slices if not row["both_empty"]]
    groups = sorted({row["group"] for row in exams if row["group"]})
    columns = numeric_columns(seen)
    matrix = pd.DataFrame(columns, columns=CORRELATED).corr().round(4).to_numpy().tolist()
    return {
        "patients": len({row["patient"] for row in exams}),
        "patients_of_all_sets": everyone,
        "exams": len(exams),
        "data_sets": sets,
        "flags": _of_flags(exams),
        "hearts_missed": sum(not row["heart_found"] for row in exams),
        "patients_without_ef": sum(
            row["ef_percent"] is None and row["reference_ef_percent"] is not None for row in exams
        ),
        "slices": len(seen),
        "slices_unreliable": sum(row["unreliable"] for row in seen),
        "slices_empty_in_both": len(slices) - len(seen),
        "slices_without_trabeculae": sum(row["trabeculae_dice"] is None for row in seen),
        "figures": bootstrap(exams, _of_exams)
        | bootstrap(slices, _of_detector)
        | bootstrap(seen, _of_gates)
        | _right_gate(slices),
        "groups": {name: bootstrap([row for row in exams if row["group"] == name], _of_dice) for name in groups},
        "thirds": {name: bootstrap([row for row in seen if row["third"] == name], _of_slices) for name in THIRDS},
        "confusion": {
            name: metrics.confusion(columns[column] == 1, columns["unreliable"] == 1)
            for name, column in verdict_columns(columns).items()
        },
        "correlations": {"names": CORRELATED, "matrix": [[None if np.isnan(r) else r for r in row] for row in matrix]},
    }


def _by_data_set(exams: Sequence[Row], slices: Sequence[Row]) -> list[Row]:
    """Lone frames that are named ED or ES are scored apart, since hospitals differ most at ES."""
    sets = []
    for name, phase in dict.fromkeys((row["data_set"], row["phase"]) for row in exams if row["data_set"]):
        own = {row["exam"]: row for row in exams if (row["data_set"], row["phase"]) == (name, phase)}
        theirs = [row for row in slices if row["exam"] in own]
        figures = bootstrap(list(own.values()), _of_dice) | _right_gate(theirs)
        figures |= bootstrap([row for row in theirs if not row["both_empty"]], _of_risk)
        missed = sum(not row["heart_found"] for row in own.values())
        sets.append({"name": name, "phase": phase, "exams": len(own), "hearts_missed": missed, "figures": figures})
    return sets


def _of_flags(exams: Sequence[Row]) -> dict[str, Row]:
    """Among the exams with an EF: how many have each flag, or none, and how many of those were measured wrongly."""
    counts = defaultdict[str, Row](lambda: {"exams": 0, "wrong": 0})
    for row in (row for row in exams if None not in (row["ef_percent"], row["reference_ef_percent"])):
        wrong = abs(row["ef_percent"] - row["reference_ef_percent"]) > _WRONG_EF
        wrong |= bool(row["edv_ml"]) and abs(row["edv_ml"] / row["reference_edv_ml"] - 1) > _WRONG_EDV
        for flag in row["flags"].split() or ["none"]:
            counts[flag]["exams"] += 1
            counts[flag]["wrong"] += wrong
    return dict(sorted(counts.items()))


def _of_risk(columns: Columns, prefix: str = "") -> dict[str, float]:
    unreliable = columns[f"{prefix}unreliable"] == 1
    figures = metrics.of_ranks(columns[f"{prefix}risk"], unreliable)
    figures |= metrics.of_chances(columns[f"{prefix}risk"], unreliable)
    figures |= metrics.of_verdicts(columns[f"{prefix}keep"] == 1, unreliable)
    return {f"{name}_{prefix}risk": value for name, value in figures.items()}


def _right_gate(slices: Sequence[Row]) -> dict[str, Row]:
    shown = [row for row in slices if row["rv_dice"] is not None and "rv_risk" in row]
    return bootstrap(shown, lambda columns: _of_risk(columns, "rv_"))


def _of_dice(columns: Columns) -> dict[str, float]:
    return {name: patient_mean(columns[name], columns) for name in _DICE}


def _of_slices(columns: Columns) -> dict[str, float]:
    return {name: mean(columns[name]) for name in _DICE}


def _of_exams(columns: Columns) -> dict[str, float]:
    figures = _of_dice(columns)
    for name in MEASURES:
        figures |= error_figures(columns, name)
    figures["beyond_ventricle"] = patient_mean(columns["beyond_ventricle"], columns)
    return figures | (_of_trust(columns) if "trusted" in columns else {})


def _of_trust(columns: Columns) -> dict[str, float]:
    """`ef_aurc` is the mean EF error of the narrowest 1, 2, 3... exams, averaged. A constant width gives the mean."""
    reference, trusted = columns["reference_ef_percent"], columns["trusted"] == 1
    errors, widths = np.abs(columns["ef_percent"] - reference), columns["ef_high"] - columns["ef_low"]
    known = ~np.isnan(errors + widths)
    if not known.any():
        return {}

    def among(chosen: Array, values: Array) -> float:
        return patient_mean(np.where(chosen, values, np.nan), columns)

    return {
        "ef_interval_holds": among(known, (columns["ef_low"] <= reference) & (reference <= columns["ef_high"])),
        "ef_interval_width": float(np.median(widths[known])),
        "ef_aurc": mean(metrics.risk_coverage(widths[known], errors[known])),
        "trusted": among(~np.isnan(reference), trusted),
        "ef_percent_error_trusted": among(trusted, errors),
    }


def average_precision(confidences: Array, overlaps: Array) -> Array:
    """At each IoU from 0.5 to 0.95, as COCO takes it, for one box a slice.

    A confidence of 0 is no box, and an overlap of NaN no object.
    """
    objects, found = np.count_nonzero(~np.isnan(overlaps)), np.flatnonzero(confidences)
    hits = np.cumsum(overlaps[found[np.argsort(-confidences[found])]] >= _IOU_LEVELS[:, None], axis=1)
    precision = np.maximum.accumulate((hits / np.arange(1, len(found) + 1))[:, ::-1], axis=1)[:, ::-1]
    needed = np.linspace(0, objects, 101) - 1e-9
    return np.array([np.append(p, 0)[np.searchsorted(h, needed)].mean() for p, h in zip(precision, hits, strict=True)])


def _of_detector(columns: Columns) -> dict[str, float]:
    labelled = [name for name in ("lv", "cavity") if not np.isnan(columns[f"{name}_iou"]).all()]
    each = [average_precision(columns[f"{name}_confidence"], columns[f"{name}_iou"]) for name in labelled]
    precisions = np.mean(each or [np.array([np.nan])], 0)
    return {"detector_map50": float(precisions[0]), "detector_map50_95": float(precisions.mean())}


def score_columns(columns: Row) -> dict[str, str]:
    """The column by which `risk` and each baseline ranks the slices."""
    named = ((name, f"{name}_{kind}") for name in baselines.NAMES for kind in ("risk", "rank"))
    return {"risk": "risk"} | {name: column for name, column in named if column in columns}


def verdict_columns(columns: Columns) -> dict[str, str]:
    return {name: f"{name}_keep" for name in ("risk", *baselines.NAMES) if f"{name}_keep" in columns}


def _of_gates(columns: Columns) -> dict[str, float]:
    """FIGURE_GATE for `risk` and each baseline. With no suffix, a figure is of the verdicts that the config chose."""
    unreliable = columns["unreliable"] == 1
    figures = metrics.of_verdicts(columns["keep"] == 1, unreliable)
    verdicts = verdict_columns(columns)
    for gate, column in score_columns(columns).items():
        own = metrics.of_ranks(columns[column], unreliable)
        own |= metrics.of_chances(columns[column], unreliable) if column.endswith("risk") else {}
        own |= metrics.of_verdicts(columns[verdicts[gate]] == 1, unreliable) if gate in verdicts else {}
        figures |= {f"{name}_{gate}": value for name, value in own.items()}
    return figures
