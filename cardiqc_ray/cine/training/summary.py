"""Sums up the rows of exams and slices as scores, each with its 95% interval from a bootstrap over patients."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import partial

import numpy as np

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.published.scores import feature_correlations
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.baselines import BASELINE_NAMES, with_baselines
from cardiqc_ray.cine.training.records import CineScores, DataSetScores, FlagCount, Scored, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import (
    DICE_COLUMNS,
    INTERVALS,
    MEASURES,
    THIRDS,
    Compared,
    Measure,
    RowT,
    exams_with_ef,
    in_convention,
    judged,
    measured_slices,
    with_trust,
)
from cardiqc_ray.core.config import GateKind
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn import metrics
from cardiqc_ray.learn.intervals import Columns, Figures, bootstrap, numeric_columns
from cardiqc_ray.learn.metrics import Share, error_figures, mean, patient_mean

# An exam was measured wrongly if its EF or its EDV is off by more than this.
WRONG_EF_POINTS = 5
WRONG_EDV_SHARE = 0.1
# A trusted EF shouldn't be off by more than this.
FAR_OFF_EF_POINTS = 10
# The interval's width is scored on how well it finds the EFs that are off by more than this.
RANKED_EF_POINTS = 7


def headline_rows(rows: Sequence[RowT]) -> list[RowT]:
    """Select the rows that the main scores describe: those in the bundle's convention, or all if there are none."""
    return in_convention(rows) or list(rows)


def with_ventricle(slices: Sequence[ScoredSlice]) -> list[ScoredSlice]:
    """Select the slices with a ventricle in either mask. The others would flatter the gate."""
    return [row for row in slices if not row["both_empty"]]


def judge_and_score(
    compared: Compared, gates: Gates, chosen: GateKind, baselines: Mapping[str, Baseline], settings: CineSettings
) -> Scored:
    """Judge the slices and the exams by a finished bundle's gates and interval, and score the result."""
    slices = with_baselines(judged(compared.slices, gates, chosen), baselines)
    exams = with_trust(compared.exams, judged(measured_slices(compared), gates, chosen), compared.stacks, settings)
    return Scored(exams, slices, summarise(exams, slices))


def summarise(all_exams: Sequence[ScoredExam], all_slices: Sequence[ScoredSlice]) -> CineScores:
    """Score the exams in the bundle's convention, and each data set beside them.

    A patient with several exams counts once in a mean over exams.
    """
    exams, slices = headline_rows(all_exams), headline_rows(all_slices)
    shown = with_ventricle(slices)
    columns = numeric_columns(shown)
    groups = sorted({group for row in exams if (group := row["group"])})
    return {
        "patients": len({row["patient"] for row in exams}),
        "patients_of_all_sets": len({row["patient"] for row in all_exams}),
        "exams": len(exams),
        "data_sets": _data_set_scores(all_exams, all_slices),
        "flags": _flag_counts(exams),
        "hearts_missed": sum(not row["heart_found"] for row in exams),
        "patients_without_ef": sum(
            row["ef_percent"] is None and row["reference_ef_percent"] is not None for row in exams
        ),
        "exams_with_found_frames": sum(row.get("es_frames_off") is not None for row in exams),
        "slices": len(shown),
        "slices_unreliable": sum(row["unreliable"] for row in shown),
        "slices_empty_in_both": len(slices) - len(shown),
        "slices_without_trabeculae": sum(row["trabeculae_dice"] is None for row in shown),
        "figures": bootstrap(exams, _exam_figures)
        | bootstrap(slices, _detector_figures)
        | bootstrap(shown, _gate_figures)
        | _score_right_gate(slices),
        "groups": {name: bootstrap([row for row in exams if row["group"] == name], _exam_dice) for name in groups},
        "thirds": {name: bootstrap([row for row in shown if row["third"] == name], _slice_dice) for name in THIRDS},
        "confusion": {
            gate: metrics.confusion(columns[name] == 1, columns["unreliable"] == 1)
            for gate, name in _keep_columns(columns).items()
        },
        "correlations": feature_correlations(columns),
    }


def _data_set_scores(all_exams: Sequence[ScoredExam], all_slices: Sequence[ScoredSlice]) -> list[DataSetScores]:
    """Score each data set. Lone frames that are named ED or ES are scored apart, since hospitals differ most at ES."""
    sets = []
    for name, phase in dict.fromkeys((row["data_set"], row["phase"]) for row in all_exams if row["data_set"]):
        exams = {row["exam"]: row for row in all_exams if (row["data_set"], row["phase"]) == (name, phase)}
        slices = [row for row in all_slices if row["exam"] in exams]
        figures = bootstrap(list(exams.values()), _exam_dice) | _score_right_gate(slices)
        figures |= bootstrap(with_ventricle(slices), _risk_figures)
        missed = sum(not row["heart_found"] for row in exams.values())
        sets.append(DataSetScores(name=name, phase=phase, exams=len(exams), hearts_missed=missed, figures=figures))
    return sets


def _flag_counts(exams: Sequence[ScoredExam]) -> dict[str, FlagCount]:
    """Count the exams with an EF that have each flag, or none, and those of them that were measured wrongly."""
    exams, counts = exams_with_ef(exams), defaultdict[str, FlagCount](lambda: FlagCount(exams=0, wrong=0))
    if not exams:
        return {}
    columns = numeric_columns(exams)
    wrong = np.abs(columns["ef_percent"] - columns["reference_ef_percent"]) > WRONG_EF_POINTS
    wrong |= np.abs(columns["edv_ml"] / columns["reference_edv_ml"] - 1) > WRONG_EDV_SHARE
    for row, is_wrong in zip(exams, wrong.tolist(), strict=True):
        for flag in row["flags"].split() or ["none"]:
            counts[flag]["exams"] += 1
            counts[flag]["wrong"] += is_wrong
    return dict(sorted(counts.items()))


def _exam_dice(columns: Columns) -> dict[str, float]:
    return {name: patient_mean(columns[name], columns) for name in DICE_COLUMNS}


def _slice_dice(columns: Columns) -> dict[str, float]:
    return {name: mean(columns[name]) for name in DICE_COLUMNS}


def _exam_figures(columns: Columns) -> dict[str, float]:
    figures = _exam_dice(columns)
    for name in MEASURES:
        figures |= error_figures(columns, name)
    # The columns of the verdicts are lacking until the exams have been judged.
    columns = defaultdict(partial(np.full, len(columns["patient"]), np.nan), columns)
    figures |= {name: patient_mean(columns[name], columns) for name in ("ed_frames_off", "es_frames_off")}
    for name in INTERVALS:
        figures |= _interval_figures(columns, name)
    figures["beyond_ventricle"] = Share(patient_mean(columns["beyond_ventricle"], columns))
    figures["beyond_ventricle_trusted"] = _share_among(columns["trusted"] == 1, columns["beyond_ventricle"], columns)
    return figures | _trust_figures(columns) | _trust_figures(columns, "rv_") | _width_figures(columns)


def _share_among(chosen: Array, holds: Array, columns: Columns) -> Share:
    return Share(patient_mean(np.where(chosen, holds, np.nan), columns))


def _errors(columns: Columns, name: str) -> Array:
    return np.abs(columns[name] - columns[f"reference_{name}"])


def _interval_figures(columns: Columns, name: Measure) -> dict[str, float]:
    """Score a measure's interval: how often it holds the reference, and its median width."""
    reference, (low, high) = columns[f"reference_{name}"], (columns[end] for end in INTERVALS[name])
    known, stem = ~np.isnan(reference + low + high), name.rpartition("_")[0]
    if not known.any():
        return {}
    return {
        f"{stem}_interval_holds": _share_among(known, (low <= reference) & (reference <= high), columns),
        f"{stem}_interval_width": float(np.median((high - low)[known])),
    }


def _trust_figures(columns: Columns, prefix: str = "") -> dict[str, float]:
    """Score `trusted`, or with the prefix `rv_`, the right ventricle's. An exam that got no EF counts as untrusted."""
    errors, verdicts = _errors(columns, f"{prefix}ef_percent"), columns[f"{prefix}trusted"]
    has_reference, measured = ~np.isnan(columns[f"reference_{prefix}ef_percent"]), ~np.isnan(errors)
    trusted, far_off = verdicts == 1, errors > FAR_OFF_EF_POINTS
    return {
        f"{prefix}ef_far_off": _share_among(measured, far_off, columns),
        f"{prefix}trusted": _share_among(has_reference & ~np.isnan(verdicts), trusted, columns),
        f"{prefix}ef_far_off_trusted": _share_among(measured & trusted, far_off, columns),
        f"{prefix}ef_percent_error_trusted": patient_mean(np.where(trusted, errors, np.nan), columns),
    }


def _width_figures(columns: Columns) -> dict[str, float]:
    """Score how well the width of the interval for EF ranks the exams by their errors.

    `ef_aurc` averages the mean EF error of the 1, 2, 3... exams with the narrowest intervals. If all intervals are
    equally wide, it is the mean error.
    """
    errors, widths = _errors(columns, "ef_percent"), columns["ef_high"] - columns["ef_low"]
    known = ~np.isnan(errors + widths)
    errors, widths = errors[known], widths[known]
    return {
        "ef_width_auroc": metrics.auroc(widths, errors > RANKED_EF_POINTS),
        "ef_aurc": mean(metrics.risk_coverage(widths, errors)) if len(errors) else np.nan,
    }


def _detector_figures(columns: Columns) -> dict[str, float]:
    labelled = [box for box in ("lv", "cavity") if not np.isnan(columns[f"{box}_iou"]).all()]
    by_box = [metrics.average_precision(columns[f"{box}_confidence"], columns[f"{box}_iou"]) for box in labelled]
    precisions = np.mean(by_box or [np.array([np.nan])], 0)
    return {"detector_map50": float(precisions[0]), "detector_map50_95": float(precisions.mean())}


def _risk_figures(columns: Columns, prefix: str = "") -> dict[str, float]:
    """Score the gate `risk`, or with the prefix `rv_`, the right ventricle's."""
    unreliable = columns[f"{prefix}unreliable"] == 1
    figures = metrics.ranking_figures(columns[f"{prefix}risk"], unreliable)
    figures |= metrics.calibration_figures(columns[f"{prefix}risk"], unreliable)
    figures |= metrics.verdict_figures(columns[f"{prefix}keep"] == 1, unreliable)
    return {f"{name}_{prefix}risk": value for name, value in figures.items()}


def _score_right_gate(slices: Sequence[ScoredSlice]) -> Figures:
    shown = [row for row in slices if row["rv_dice"] is not None and "rv_risk" in row]
    return bootstrap(shown, lambda columns: _risk_figures(columns, "rv_"))


def _gate_figures(columns: Columns) -> dict[str, float]:
    """Score `risk` and each baseline, as FIGURE_GATE. A figure with no suffix is of the gate that the config chose."""
    unreliable, keep_columns = columns["unreliable"] == 1, _keep_columns(columns)
    figures = metrics.verdict_figures(columns["keep"] == 1, unreliable)
    for gate, ranking in ranking_columns(columns).items():
        scores = metrics.ranking_figures(columns[ranking], unreliable)
        if ranking.endswith("risk"):
            scores |= metrics.calibration_figures(columns[ranking], unreliable)
        if gate in keep_columns:
            scores |= metrics.verdict_figures(columns[keep_columns[gate]] == 1, unreliable)
        figures |= {f"{name}_{gate}": value for name, value in scores.items()}
    return figures


def ranking_columns(columns: Container[str]) -> dict[str, str]:
    """Map `risk` and each baseline to the one of `columns` by which it ranks the slices."""
    candidates = ((gate, f"{gate}_{kind}") for gate in BASELINE_NAMES for kind in ("risk", "rank"))
    return {"risk": "risk"} | {gate: name for gate, name in candidates if name in columns}


def _keep_columns(columns: Container[str]) -> dict[str, str]:
    return {gate: f"{gate}_keep" for gate in ("risk", *BASELINE_NAMES) if f"{gate}_keep" in columns}
