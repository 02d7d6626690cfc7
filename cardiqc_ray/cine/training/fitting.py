"""Fits the gates, on the rows of patients whom the networks never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import TERMS, WITHOUT_DETECTOR
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.published.cleaning_fit import fit_cleaning
from cardiqc_ray.cine.published.gate_fit import fit_published
from cardiqc_ray.cine.training.baselines import fit_baselines, with_baselines
from cardiqc_ray.cine.training.calibration import fit_gate, fit_right_gate
from cardiqc_ray.cine.training.records import GridScore, ScoredSlice
from cardiqc_ray.cine.training.scoring import in_convention, judged, verdict_columns
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location

# A slice's exam, phase and index.
_SliceId = tuple[int, str, int]


@dataclass(frozen=True)
class FittedGates:
    """The gates. In `out_of_fold`, the networks and classifiers never saw the slice's patient."""

    gates: Gates
    baselines: dict[str, Baseline]
    out_of_fold: list[ScoredSlice]
    grid: list[GridScore]


def fit_gates(
    slices: Sequence[ScoredSlice], damaged: list[ScoredSlice], recipe: Recipe, folder: Location, workers: Workers
) -> FittedGates:
    """Fit the gates and the baselines, and judge the slices out of fold.

    The left ventricle's gates learn only from slices with a quality label: those drawn in the bundle's convention.
    """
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
    return FittedGates(gates, baselines, rows, published.best_of_grid)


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
