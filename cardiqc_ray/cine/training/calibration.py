"""Fits the gates `risk` and `rv_risk`, on slices whose networks never saw their patient."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from cardiqc_ray.cine.gates import right_ventricle
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import TERMS, Gate, terms
from cardiqc_ray.cine.training.records import ScoredSlice
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.metrics import column

# Damaged copies teach what failure looks like. Together they weigh only this share of the real slices,
# so that `risk` stays near the rate of failure in an ordinary archive.
_DAMAGED_WEIGHT_SHARE = 0.1
# The slices that are called `high` hold no more than this share of the unreliable masks.
_HIGH_QUALITY_MISS_SHARE = 0.02
# A mask that is more likely wrong than right is never kept.
HIGHEST_THRESHOLD = 0.5


def fit_gate(
    real: Sequence[ScoredSlice], damaged: Sequence[ScoredSlice], catch: float, names: tuple[str, ...] = TERMS
) -> tuple[Gate, Array]:
    """Fit `risk`, to reject the share `catch` of the unreliable masks.

    Also return each real slice's risk under a gate that was fitted without its fold. The thresholds come from those.
    """
    rows = [*real, *damaged]
    classifier, risks = _fit_by_fold(terms(rows, names), column(rows, "unreliable"), column(rows, "fold"), len(real))
    unreliable = column(real, "unreliable")
    max_risk = min(HIGHEST_THRESHOLD, rejection_threshold(risks, unreliable, catch))
    high_risk = min(max_risk / 2, rejection_threshold(risks, unreliable, 1 - _HIGH_QUALITY_MISS_SHARE))
    return Gate(classifier, names, max_risk, high_risk), risks


def fit_right_gate(
    real: Sequence[ScoredSlice], damaged: Sequence[ScoredSlice], catch: float
) -> tuple[RightGate, Array]:
    """Fit `rv_risk` as `fit_gate` fits `risk`. Every slice's reference must label the right ventricle."""
    rows = [*real, *damaged]
    features = right_ventricle.terms(rows)
    classifier, risks = _fit_by_fold(features, column(rows, "rv_unreliable"), column(rows, "fold"), len(real))
    weights, intercept = coefficients(classifier)
    max_risk = min(HIGHEST_THRESHOLD, rejection_threshold(risks, column(real, "rv_unreliable"), catch))
    named = dict(zip(right_ventricle.TERMS, weights, strict=True))
    return RightGate(weights=named, intercept=intercept, max_risk=max_risk), risks


def _fit_by_fold(features: Array, unreliable: Array, folds: Array, n_real: int) -> tuple[Pipeline, Array]:
    """Fit a classifier on all slices, and give the real ones, which come first, their risks out of fold."""
    n_damaged = len(features) - n_real
    weights = np.repeat([1, _DAMAGED_WEIGHT_SHARE * n_real / max(1, n_damaged)], [n_real, n_damaged])
    risks = np.empty(len(features))
    for held in (folds == fold for fold in np.unique(folds)):
        classifier = fit_logistic(features[~held], unreliable[~held], weights[~held])
        risks[held] = classifier.predict_proba(features[held])[:, 1]
    return fit_logistic(features, unreliable, weights), risks[:n_real]


def fit_logistic(features: Array, positive: Array, weights: Array | None = None) -> Pipeline:
    """Fit a scaler and a logistic regression.

    An average slice is added once to each class, as a prior, so that a class with no member still has a chance.
    """
    average = features.mean(0)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.3, max_iter=1000))
    return classifier.fit(
        np.vstack([features, average, average]),
        np.append(positive, [False, True]),
        logisticregression__sample_weight=np.append(np.ones(len(features)) if weights is None else weights, [0.5, 0.5]),
    )


def coefficients(classifier: Pipeline) -> tuple[list[float], float]:
    """Turn the result of `fit_logistic` into weights and an intercept for the unscaled features."""
    scaler, regression = classifier
    weights = regression.coef_[0] / scaler.scale_
    return weights.tolist(), float(regression.intercept_[0] - weights @ scaler.mean_)


def rejection_threshold(risks: Array, unreliable: Array, catch: float) -> float:
    """Find the risk above which the share `catch` of the unreliable masks lies."""
    if not unreliable.any():
        return HIGHEST_THRESHOLD
    return float(np.nextafter(np.quantile(risks[unreliable], 1 - catch, method="lower"), 0))
