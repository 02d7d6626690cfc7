"""The gates and the interval of an adapted bundle: the parent's, moved as far as the new patients justify.

Ten patients have perhaps twenty unreliable masks. A gate fitted on those alone would be mostly chance.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cardiqc_ray.cine.bundle import GATE, Bundle
from cardiqc_ray.cine.gates import right_ventricle, risk
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import Gate
from cardiqc_ray.cine.gates.storage import load_gates, unpack_model
from cardiqc_ray.cine.gates.verdicts import Gates
from cardiqc_ray.cine.interval import EfInterval, variance_terms
from cardiqc_ray.cine.training.calibration import HIGHEST_THRESHOLD, coefficients, threshold
from cardiqc_ray.cine.training.interval_fit import fit_interval
from cardiqc_ray.cine.training.scoring import by_exam
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.conformal import COVERAGE
from cardiqc_ray.learn.metrics import column

# How far the log odds are expected to move: for all slices, and for one standard deviation of a term.
_SPREAD_OF_INTERCEPT, _SPREAD_OF_WEIGHT = 0.7, 0.15
# The parent's threshold counts as much as so many unreliable masks, and its interval as so many exams.
_MASKS_OF_PRIOR, _EXAMS_OF_PRIOR = 50, 4
# From so many patients on, the interval is fitted anew, and may be narrower than the parent's.
PATIENTS_FOR_OWN_INTERVAL = 30


def gates_to_refit(bundle: Bundle) -> Gates:
    """With `risk` as scikit-learn's own pipeline, which can be changed and stored again."""
    gates = load_gates(bundle)
    return replace(gates, risk=replace(gates.risk, classifier=unpack_model(bundle.files[GATE], [])))


def refit_gates(parent: Gates, slices: Sequence[Row], catch: float) -> Gates:
    """`slices` are out of fold. The published gate and the cleaning rules read the detectors, which don't change."""
    left = [row for row in slices if row["cavity_dice"] is not None]
    right = [row for row in slices if row["rv_unreliable"] is not None]
    return replace(
        parent,
        risk=_refit_left(parent.risk, left, catch) if left else parent.risk,
        right=_refit_right(parent.right, right, catch) if parent.right and right else parent.right,
    )


def _refit_left(parent: Gate, slices: Sequence[Row], catch: float) -> Gate:
    walled = [row for row in slices if row["myocardium_dice"] is not None]
    rows = walled or slices
    unreliable = column(rows, "unreliable")
    if not walled and unreliable.mean() <= parent.risks(rows).mean():
        return parent  # A wall that isn't labelled never fails, so such masks can show more failures but not fewer.
    classifier = deepcopy(parent.classifier)
    weights, intercept = _moved(*coefficients(classifier), risk.terms(rows, parent.terms), unreliable)
    scaler, regression = classifier
    regression.coef_[0], regression.intercept_[0] = weights * scaler.scale_, intercept + weights @ scaler.mean_
    gate = replace(parent, classifier=classifier)
    max_risk = _moved_threshold(parent.max_risk, rows, gate.risks(rows), catch, "unreliable")
    return replace(gate, max_risk=max_risk, high_risk=min(parent.high_risk, max_risk / 2))


def _refit_right(parent: RightGate, rows: Sequence[Row], catch: float) -> RightGate:
    terms = right_ventricle.terms(rows, list(parent.weights))
    weights, intercept = _moved(list(parent.weights.values()), parent.intercept, terms, column(rows, "rv_unreliable"))
    max_risk = _moved_threshold(parent.max_risk, rows, expit(terms @ weights + intercept), catch, "rv_unreliable")
    named = dict(zip(parent.weights, weights.tolist(), strict=True))
    return RightGate(weights=named, intercept=intercept, max_risk=max_risk)


def _moved(weights: Sequence[float], intercept: float, terms: Array, positive: Array) -> tuple[Array, float]:
    """The likeliest logistic regression, under a normal prior around the one that is given."""
    # A term that hardly varies among these slices could otherwise take any weight.
    centre, scale = terms.mean(0), _SPREAD_OF_WEIGHT / np.maximum(terms.std(0), 0.1)
    design = np.column_stack([(terms - centre) * scale, np.full(len(terms), _SPREAD_OF_INTERCEPT)])
    before = terms @ weights + intercept

    def cost(move: Array) -> tuple[float, Array]:
        odds = before + design @ move
        value = np.sum(np.logaddexp(0, odds) - positive * odds) + move @ move / 2
        return float(value), design.T @ (expit(odds) - positive) + move

    move = minimize(cost, np.zeros(design.shape[1]), jac=True).x
    shift = move[:-1] * scale
    return weights + shift, float(intercept + _SPREAD_OF_INTERCEPT * move[-1] - shift @ centre)


def _moved_threshold(parent: float, rows: Sequence[Row], risks: Array, catch: float, outcome: str) -> float:
    count = int(column(rows, outcome).sum())
    own, share = min(HIGHEST_THRESHOLD, threshold(rows, risks, catch, outcome)), count / (count + _MASKS_OF_PRIOR)
    return float(parent ** (1 - share) * own**share)


def with_an_ef(exams: Sequence[Row]) -> list[Row]:
    return [row for row in exams if None not in (row["ef_percent"], row["reference_ef_percent"])]


def refit_interval(
    parent: EfInterval | None, exams: Sequence[Row], slices: Sequence[Row], reviewed: bool
) -> EfInterval | None:
    """Few patients can widen the parent's interval, but not narrow it: they may have been easy ones.

    Nor can any number of `reviewed` masks, which began as the model's own.
    """
    known, own = with_an_ef(exams), by_exam(slices)
    terms = [variance_terms(own[row["exam"]]) for row in known]
    errors = np.abs(column(known, "ef_percent") - column(known, "reference_ef_percent"))
    if not reviewed and (not parent or len({row["patient"] for row in known}) >= PATIENTS_FOR_OWN_INTERVAL):
        return fit_interval(terms, errors)
    if not parent:
        return None
    scale = max(1, _next_within(errors / [parent.reach(one) for one in terms]))
    return EfInterval(weights={name: weight * scale**2 for name, weight in parent.weights.items()})


def _next_within(ratios: Array) -> float:
    """What the next exam's error, over its reach, stays within with a chance of 90%. With no `ratios` that is 1.

    The ratios are taken as exponential, with a gamma prior on their rate. So the doubt about that rate counts too.
    """

    def quantile(exams: int) -> float:
        return (1 - COVERAGE) ** (-1 / exams) - 1

    return (1 / quantile(_EXAMS_OF_PRIOR) + float(ratios.sum())) * quantile(_EXAMS_OF_PRIOR + len(ratios))
