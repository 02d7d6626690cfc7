"""Fitting the gates and the interval for EF, on the rows of patients whom the networks never saw."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import compress

import numpy as np

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import TERMS, WITHOUT_DETECTOR
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval, variance_terms
from cardiqc_ray.cine.published.cleaning_fit import fit_cleaning
from cardiqc_ray.cine.published.gate_fit import fit_published
from cardiqc_ray.cine.training.baselines import fit_baselines, with_baselines
from cardiqc_ray.cine.training.calibration import fit_gate, fit_right_gate
from cardiqc_ray.cine.training.interval_fit import fit_interval
from cardiqc_ray.cine.training.scoring import by_exam, judged, with_trust
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.types import Phase, Row
from cardiqc_ray.learn.conformal import conformal_quantile
from cardiqc_ray.learn.metrics import column
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class Scored:
    """The rows of some exams and of their slices, and the scores that follow from them."""

    exams: list[Row]
    slices: list[Row]
    scores: Row


@dataclass(frozen=True)
class Fitted:
    """In `out_of_fold`, the networks and the classifiers that judged a slice were fitted without its patient."""

    gates: Gates
    baselines: dict[str, Baseline]
    ef_interval: EfInterval | None
    out_of_fold: Scored


def fit_gates(
    exams: list[Row], slices: list[Row], damaged: list[Row], recipe: Recipe, folder: Location, workers: Workers
) -> Fitted:
    """Only slices with a quality `label` are fitted on: those drawn in the bundle's own convention."""
    real, others = ([row for row in slices if bool(row["label"]) == own] for own in (True, False))
    gate, risks = fit_gate(real, damaged, recipe.gate.catch, TERMS if recipe.detector.folds else WITHOUT_DETECTOR)
    published, qualities, best = fit_published(real, recipe.gate.grid, folder, workers)
    right, right_verdicts = _fit_right(slices, damaged, recipe.gate.catch)
    gates = Gates(gate, published, fit_cleaning(real + damaged, recipe.cleaning.confidences), right)
    rows = [
        row
        | asdict(verdict)
        | {"risk_quality": verdict.quality, "risk_keep": verdict.keep}
        | {"published_quality": quality, "published_keep": quality != "low"}
        for row, verdict, quality in zip(
            judged(real, gates, "risk"), gate.verdicts(real, risks), qualities, strict=True
        )
    ]
    baselines = fit_baselines(rows, recipe.gate.catch)
    rows = [row | right_verdicts.get(_key(row), {}) for row in rows + judged(others, gates, "risk")]
    rows = with_baselines(rows, baselines)
    interval, exams, constant = _fit_interval(exams, rows, recipe.gate.widest_ef)
    scores = summarise(exams, rows) | {"grid": best, "constant_ef_width": constant}
    return Fitted(gates, baselines, interval, Scored(exams, rows, scores))


def _key(row: Row) -> tuple[int, Phase, int]:
    return row["exam"], row["phase"], row["slice_index"]


def _fit_right(
    slices: Sequence[Row], damaged: Sequence[Row], catch: float
) -> tuple[RightGate | None, dict[tuple[int, Phase, int], Row]]:
    """The gate, if two folds label the right ventricle, and its verdicts out of fold on the slices that do."""
    real, damaged = (
        [row for row in own if row["rv_unreliable"] is not None and not row.get("other_convention")]
        for own in (slices, damaged)
    )
    if len({row["fold"] for row in real}) < 2:
        return None, {}
    gate, risks = fit_right_gate(real, damaged, catch)
    verdicts = ({"rv_risk": risk, "rv_keep": risk <= gate.max_risk} for risk in risks.tolist())
    return gate, dict(zip(map(_key, real), verdicts, strict=True))


def _fit_interval(
    exams: Sequence[Row], slices: Sequence[Row], widest: float
) -> tuple[EfInterval | None, list[Row], float | None]:
    """The interval; the exams under intervals fitted without their fold; and a constant interval's width."""
    own = by_exam(slices)
    known = [
        row
        for row in exams
        if not row["other_convention"] and None not in (row["ef_percent"], row["reference_ef_percent"])
    ]
    terms = [variance_terms(own[row["exam"]]) for row in known]
    errors, folds = column(known, "ef_percent") - column(known, "reference_ef_percent"), column(known, "fold")
    rows = []
    for fold in sorted({row["fold"] for row in exams}):
        blind = fit_interval(list(compress(terms, folds != fold)), errors[folds != fold])
        rows += with_trust([row for row in exams if row["fold"] == fold], slices, blind, widest)
    interval = fit_interval(terms, errors)
    return (
        interval,
        sorted(rows, key=lambda row: row["exam"]),
        2 * conformal_quantile(np.abs(errors)) if interval else None,
    )
