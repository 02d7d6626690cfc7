"""The page of `cardiqc evaluate`: one file, with no script, and no patient's name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cardiqc_ray.cine.report.layout import MEASURES, render
from cardiqc_ray.cine.report.rates import categories
from cardiqc_ray.cine.training import scoring
from cardiqc_ray.cine.training.score_text import (
    CHANGE_BASIS,
    GATE_FIGURES,
    GATES,
    STRUCTURE_TITLES,
    change_table,
    figure_text,
    further_tables,
    gate_rows,
    score_basis,
    score_rows,
)
from cardiqc_ray.cine.training.summary import score_columns
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn import metrics
from cardiqc_ray.report.charts import curves, histogram, levelled
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.locations import Location

_POINTS_ON_A_CURVE = 100
_FEWEST_FOR_LIMITS, _WORST_SHOWN = 3, 10


def write_evaluation_page(
    folder: Location, scores: Row, patients: Sequence[Row], slices: Sequence[Row], notes: Sequence[str]
) -> Location:
    """`notes` are published, so they name no patient."""
    patients, slices = ([row for row in own if not row["other_convention"]] or own for own in (patients, slices))
    table = pd.DataFrame(patients)
    structures = [name for name in scoring.STRUCTURES if table[f"{name}_dice"].notna().any()]
    groups = categories(table, table["group"]) if table["group"].notna().any() else []
    page = render(
        "evaluation.html",
        scores=scores,
        basis=score_basis(scores),
        figures=score_rows(scores),
        notes=notes,
        change=change_table(scores) if "change" in scores else None,
        change_basis=CHANGE_BASIS,
        worst=_worst(table, structures),
        structures=[STRUCTURE_TITLES[name] for name in structures],
        tables=further_tables(scores),
        exam_coverage=_exam_coverage(table),
        groups=[_dice(name, part, structures) for name, part in [*groups, ("All patients", table)]],
        thirds={
            third: [figure_text(own.get(f"{name}_dice"), 3) for name in structures]
            for third, own in scores["thirds"].items()
        },
        gate_names=GATES,
        gate_figures=[title for title, _ in GATE_FIGURES.values()],
        gates=gate_rows(scores),
        agreements=[figure for name in scoring.MEASURES if (figure := _bland_altman(table, name))],
        verdicts=_verdicts([row for row in slices if not row["both_empty"]]),
    )
    write_bytes(folder / "index.html", page)
    return folder / "index.html"


def _dice(name: str, patients: pd.DataFrame, structures: Sequence[str]) -> Row:
    columns = [
        patients[f"{structure}_dice"].astype(float).groupby(patients["patient"]).mean().dropna()
        for structure in structures
    ]
    spans = [(one.mean(), one.min(), one.max()) if len(one) else None for one in columns]
    return {"name": name, "n": patients["patient"].nunique(), "dice": spans}


def _worst(exams: pd.DataFrame, structures: Sequence[str]) -> list[Row]:
    """The exams with the lowest Dice and those with the largest error of EF."""
    dice = exams[[f"{name}_dice" for name in structures]].astype(float)
    lowest = dice.drop(columns="trabeculae_dice", errors="ignore").min(axis=1)
    off = exams["ef_percent"].astype(float) - exams["reference_ef_percent"].astype(float)
    ranks = pd.concat([lowest.rank(), off.abs().rank(ascending=False)], axis=1).min(axis=1)
    return [
        {name: exams.at[k, name] for name in ("exam", "patient", "flags")}
        | {"figures": [None if np.isnan(one) else one for one in (*dice.loc[k], off[k])]}
        for k in ranks.nsmallest(_WORST_SHOWN).index
    ]


def _exam_coverage(patients: pd.DataFrame) -> object | None:
    """The risk–coverage curve of the exams. A constant interval ranks nothing, so its curve is level."""
    known = patients.reindex(columns=["ef_percent", "reference_ef_percent", "ef_low", "ef_high"]).dropna()
    ours, theirs, low, high = known.to_numpy(float).T
    if len(known) < _FEWEST_FOR_LIMITS:
        return None
    shares, errors = np.arange(1, len(known) + 1) / len(known), np.abs(ours - theirs)
    lines = {
        "guide": (shares, np.full(len(known), errors.mean())),
        "curve by-risk": (shares, metrics.risk_coverage(high - low, errors)),
    }
    return curves("Share of the exams kept", "Their mean EF error (points)", lines)


def _bland_altman(patients: pd.DataFrame, name: str) -> Row | None:
    known = patients[[name, f"reference_{name}", "patient", "exam"]].dropna()
    ours, theirs, whose, exams = known.to_numpy(float).T
    if not len(ours):
        return None
    quantity, differences = MEASURES[name], ours - theirs
    bias = float(metrics.of_each_patient(differences, whose).mean())
    limits = [bias + z * differences.std(ddof=1) for z in (-1.96, 1.96)] if len(ours) >= _FEWEST_FOR_LIMITS else []
    unit = quantity.unit if quantity.unit in ("mL", "g") else "points"
    chart = levelled(
        f"{quantity.label}, mean of the two",
        (ours + theirs) / 2,
        f"Model − reference ({unit})",
        differences,
        {"zero": [0], "level": [bias], "guide": limits},
    )
    beyond = [k for k in np.argsort(-np.abs(differences)) if limits and not limits[0] <= differences[k] <= limits[1]]
    outliers = [(int(exams[k]), differences[k]) for k in beyond[:_WORST_SHOWN]]
    figure = {"quantity": quantity, "unit": unit, "n": len(ours), "bias": bias, "limits": limits}
    return figure | {"outliers": outliers, "chart": chart}


def _verdicts(slices: Sequence[Row]) -> Row | None:
    if not slices:
        return None
    worse = np.array(list(map(scoring.worse_dice, slices)))
    keep, unreliable = (np.array([row[name] for row in slices], bool) for name in ("keep", "unreliable"))
    columns = score_columns(slices[0])
    ranked = {gate: np.array([row[column] for row in slices]) for gate, column in columns.items()}
    shown = np.unique(np.linspace(0, len(slices) - 1, _POINTS_ON_A_CURVE + 1)[1:].round().astype(int))
    coverage = {
        f"curve by-{gate}": ((shown + 1) / len(slices), metrics.risk_coverage(own, unreliable)[shown])
        for gate, own in reversed(ranked.items())
    }
    calibration = {
        f"curve by-{gate}": metrics.calibration(own, unreliable)[1:]
        for gate, own in reversed(ranked.items())
        if columns[gate].endswith("risk")
    }
    return {
        "chart": histogram(
            "The lower Dice of cavity and myocardium", "Slices", {"first": worse[keep], "warning": worse[~keep]}
        ),
        "rows": zip(("Reliable", "Unreliable"), metrics.confusion(keep, unreliable), strict=True),
        "ranked": list(ranked),
        "coverage": curves("Share of the slices kept", "Share of those that are unreliable", coverage),
        "calibration": curves(
            "Mean chance given", "Share that is unreliable", {"guide": (np.arange(2),) * 2} | calibration
        ),
    }
