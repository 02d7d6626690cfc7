"""Fits the gates and the interval for EF, on the rows of patients whom the networks never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import TERMS, WITHOUT_DETECTOR
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.cine.published.cleaning_fit import fit_cleaning
from cardiqc_ray.cine.published.gate_fit import fit_published
from cardiqc_ray.cine.training.baselines import fit_baselines, with_baselines
from cardiqc_ray.cine.training.calibration import fit_gate, fit_right_gate
from cardiqc_ray.cine.training.interval_fit import fit_interval, terms_and_errors, with_trust_out_of_fold
from cardiqc_ray.cine.training.records import Scored, ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, in_convention, judged, verdict_columns
from cardiqc_ray.cine.training.summary import summarise
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.learn.conformal import conformal_quantile
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location

# A slice's exam, phase and index.
_SliceId = tuple[int, str, int]


@dataclass(frozen=True)
class Fitted:
    """The gates and the interval. In `out_of_fold`, the networks and classifiers never saw the slice's patient."""

    gates: Gates
    baselines: dict[str, Baseline]
    ef_interval: EfInterval | None
    out_of_fold: Scored


def fit_gates(
    compared: Compared,
    damaged: list[ScoredSlice],
    recipe: Recipe,
    folder: Location,
    workers: Workers,
) -> Fitted:
    """Fit the gates, the baselines and the interval, and score them out of fold.

    The left ventricle's gates learn only from slices with a quality label: those drawn in the bundle's convention.
    """
    slices = compared.slices
    labelled, others = [row for row in slices if row["label"]], [row for row in slices if not row["label"]]
    gate, risks = fit_gate(labelled, damaged, recipe.gate.catch, TERMS if recipe.detector.folds else WITHOUT_DETECTOR)
    published = fit_published(labelled, recipe.gate.grid, folder, workers)
    right, right_verdicts = _fit_right(slices, damaged, recipe.gate.catch)
    gates = Gates(gate, published.gate, fit_cleaning(labelled + damaged, recipe.cleaning.confidences), right)

    # The slices that the gates learnt from get the verdicts of gates that left their fold out.
    rows = [
        row | verdict_columns(verdict, "risk", chosen=True) | published_verdict
        for row, verdict, published_verdict in zip(
            judged(labelled, gates, "risk"), gate.verdicts(labelled, risks), published.out_of_fold, strict=True
        )
    ]
    baselines = fit_baselines(rows, recipe.gate.catch)
    rows = [row | right_verdicts.get(_slice_id(row), {}) for row in rows + judged(others, gates, "risk")]
    rows = with_baselines(rows, baselines)

    def interval_on(exams: Sequence[ScoredExam]) -> EfInterval | None:
        return fit_interval(*terms_and_errors(exams, rows))

    terms, errors = terms_and_errors(in_convention(compared.exams), rows)
    interval = fit_interval(terms, errors)
    exams = with_trust_out_of_fold(compared, rows, interval_on, recipe.gate.widest_ef)
    constant_width = 2 * conformal_quantile(errors) if interval else None
    scores = summarise(exams, rows) | {"grid": published.best_of_grid, "constant_ef_width": constant_width}
    return Fitted(gates, baselines, interval, Scored(exams, rows, scores))


def _slice_id(row: ScoredSlice) -> _SliceId:
    return row["exam"], row["phase"], row["slice_index"]


def _fit_right(
    slices: Sequence[ScoredSlice], damaged: Sequence[ScoredSlice], catch: float
) -> tuple[RightGate | None, dict[_SliceId, ScoredSlice]]:
    """Fit `rv_risk`, if two folds label the right ventricle. Also return its verdicts out of fold on those slices."""
    real = [row for row in in_convention(slices) if row["rv_unreliable"] is not None]
    if len({row["fold"] for row in real}) < 2:
        return None, {}
    gate, risks = fit_right_gate(real, [row for row in damaged if row["rv_unreliable"] is not None], catch)
    verdicts = (ScoredSlice(rv_risk=risk, rv_keep=risk <= gate.max_risk) for risk in risks.tolist())
    return gate, dict(zip(map(_slice_id, real), verdicts, strict=True))
