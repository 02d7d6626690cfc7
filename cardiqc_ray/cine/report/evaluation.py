"""Writes the page of `cardiqc evaluate`: one file, with no script, and no patient's name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cardiqc_ray.cine.report.bland_altman import BlandAltman
from cardiqc_ray.cine.report.layout import MEASURES, render
from cardiqc_ray.cine.report.rates import categories
from cardiqc_ray.cine.training import score_text, scoring
from cardiqc_ray.cine.training.records import CineScores, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.summary import headline_rows, ranking_columns, with_ventricle
from cardiqc_ray.core.types import Json
from cardiqc_ray.learn import metrics
from cardiqc_ray.learn.text_tables import figure_text
from cardiqc_ray.report.charts import Chart, curves, histogram
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location

_DICE_TITLES = {
    "cavity_dice": "Cavity",
    "myocardium_dice": "Myocardium",
    "trabeculae_dice": "Trabeculae",
    "rv_dice": "Right ventricle",
}
_POINTS_ON_A_CURVE = 100
_FEWEST_EXAMS_FOR_LIMITS = 3
_WORST_EXAMS_SHOWN = 10


def write_evaluation_page(
    folder: Location,
    scores: CineScores,
    exams: Sequence[ScoredExam],
    slices: Sequence[ScoredSlice],
    notes: Sequence[str],
) -> Location:
    """Write index.html, and return its path. The page may be shared, so the `notes` must name no patient."""
    table = pd.DataFrame(headline_rows(exams))
    dice = [name for name in _DICE_TITLES if table[name].notna().any()]
    groups = categories(table, table["group"]) if table["group"].notna().any() else []
    page = render(
        "evaluation.html",
        scores=scores,
        figures=score_text.figure_table(scores),
        notes=notes,
        change=score_text.change_table(scores) if "change" in scores else None,
        change_basis=score_text.CHANGE_BASIS,
        worst=_worst_exams(table, dice),
        structures=[_DICE_TITLES[name] for name in dice],
        breakdowns=score_text.breakdown_tables(scores),
        exam_coverage=_exam_coverage(table),
        groups=[_group_dice(name, part, dice) for name, part in [*groups, ("All patients", table)]],
        thirds={
            third: [figure_text(figures.get(name), 3) for name in dice] for third, figures in scores["thirds"].items()
        },
        gate_names=score_text.GATES,
        gate_figures=[title for title, _ in score_text.GATE_FIGURES.values()],
        gates=score_text.gate_rows(scores),
        agreements=[plot for name in scoring.MEASURES if (plot := _bland_altman(table, name))],
        verdicts=_verdicts(with_ventricle(headline_rows(slices))),
    )
    write_bytes(folder / "index.html", page)
    return folder / "index.html"


def _group_dice(group: str, exams: pd.DataFrame, dice_columns: Sequence[str]) -> Json:
    """Give each structure's mean, lowest and highest Dice over a group's patients."""
    by_patient = [exams[name].astype(float).groupby(exams["patient"]).mean().dropna() for name in dice_columns]
    spans = [(dice.mean(), dice.min(), dice.max()) if len(dice) else None for dice in by_patient]
    return {"name": group, "n": exams["patient"].nunique(), "dice": spans}


def _worst_exams(exams: pd.DataFrame, dice_columns: Sequence[str]) -> list[Json]:
    """List the exams with the lowest Dice and those with the largest error of EF."""
    dice = exams[list(dice_columns)].astype(float)
    lowest = dice.drop(columns="trabeculae_dice", errors="ignore").min(axis=1)
    errors = exams["ef_percent"].astype(float) - exams["reference_ef_percent"].astype(float)
    ranks = pd.concat([lowest.rank(), errors.abs().rank(ascending=False)], axis=1).min(axis=1)
    return [
        {name: exams.at[k, name] for name in ("exam", "patient", "flags")}
        | {"figures": [None if np.isnan(value) else value for value in (*dice.loc[k], errors[k])]}
        for k in ranks.nsmallest(_WORST_EXAMS_SHOWN).index
    ]


def _exam_coverage(exams: pd.DataFrame) -> Chart | None:
    """Plot the exams' risk–coverage curve. A constant interval ranks nothing, so its curve is level."""
    known = exams.reindex(columns=["ef_percent", "reference_ef_percent", "ef_low", "ef_high"]).dropna()
    if len(known) < _FEWEST_EXAMS_FOR_LIMITS:
        return None
    predicted, reference, low, high = known.to_numpy(float).T
    shares, errors = np.arange(1, len(known) + 1) / len(known), np.abs(predicted - reference)
    lines = {
        "guide": (shares, np.full(len(known), errors.mean())),
        "curve by-risk": (shares, metrics.risk_coverage(high - low, errors)),
    }
    return curves("Share of the exams kept", "Their mean EF error (points)", lines)


def _bland_altman(exams: pd.DataFrame, measure: str) -> Json | None:
    """Plot the model against the reference. In the bias, each patient counts once, however many exams they have."""
    known = exams[[measure, f"reference_{measure}", "patient", "exam"]].dropna()
    if known.empty:
        return None
    predicted, reference, patients, numbers = known.to_numpy(float).T
    quantity, differences = MEASURES[measure], predicted - reference
    bias = float(metrics.mean_by_patient(differences, patients).mean())
    plot = BlandAltman(predicted, reference, bias, _FEWEST_EXAMS_FOR_LIMITS)
    limits, unit = plot.limits, quantity.unit if quantity.unit in ("mL", "g") else "points"
    beyond = [k for k in np.argsort(-np.abs(differences)) if limits and not limits[0] <= differences[k] <= limits[1]]
    outliers = [(int(numbers[k]), differences[k]) for k in beyond[:_WORST_EXAMS_SHOWN]]
    return {
        "quantity": quantity,
        "unit": unit,
        "n": len(known),
        "bias": bias,
        "limits": limits,
        "outliers": outliers,
        "chart": plot.chart(f"{quantity.label}, mean of the two", f"Model − reference ({unit})"),
    }


def _verdicts(slices: Sequence[ScoredSlice]) -> Json | None:
    """Plot how the verdicts divide the slices, and how well `risk` and each baseline rank them and are calibrated."""
    if not slices:
        return None
    dice = np.array(list(map(scoring.lower_dice, slices)))
    keep, unreliable = metrics.column(slices, "keep"), metrics.column(slices, "unreliable")
    shown = np.unique(np.linspace(0, len(slices) - 1, _POINTS_ON_A_CURVE + 1)[1:].round().astype(int))
    rankings, coverage, calibration = ranking_columns(slices[0]), {}, {}
    # In reverse, so that `risk` is drawn on top.
    for gate, name in reversed(rankings.items()):
        style, values = f"curve by-{gate}", metrics.column(slices, name)
        coverage[style] = (shown + 1) / len(slices), metrics.risk_coverage(values, unreliable)[shown]
        if name.endswith("risk"):
            calibration[style] = metrics.calibration(values, unreliable)[1:]
    return {
        "chart": histogram(
            "The lower Dice of cavity and myocardium", "Slices", {"first": dice[keep], "warning": dice[~keep]}
        ),
        "rows": zip(("Reliable", "Unreliable"), metrics.confusion(keep, unreliable), strict=True),
        "ranked": list(rankings),
        "coverage": curves("Share of the slices kept", "Share of those that are unreliable", coverage),
        "calibration": curves(
            "Mean chance given", "Share that is unreliable", {"guide": (np.arange(2),) * 2} | calibration
        ),
    }
