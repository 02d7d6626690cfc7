"""Fitting `risk`, on slices whose networks never saw their patient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cardiqc_ray.cine.gates import right_ventricle
from cardiqc_ray.cine.gates.right_ventricle import RightGate
from cardiqc_ray.cine.gates.risk import TERMS, Gate, terms
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.metrics import column

# Damaged copies teach what failure looks like. Together they weigh this much of the real slices,
# so that `risk` stays near the rate of failure in an ordinary archive.
_WEIGHT_OF_DAMAGE = 0.1
# `high` slices hold no more than this share of the unreliable masks.
_MISSED_BY_HIGH = 0.02
# A mask that is more likely wrong than right is never kept.
HIGHEST_THRESHOLD = 0.5


def fit_gate(
    real: Sequence[Row], damaged: Sequence[Row], catch: float, names: tuple[str, ...] = TERMS
) -> tuple[Gate, Array]:
    """The gate, and each real slice's risk under a gate fitted without its `fold`, which give the thresholds."""
    classifier, risks = _fit(terms([*real, *damaged], names), real, damaged, "unreliable")
    max_risk = min(HIGHEST_THRESHOLD, threshold(real, risks, catch))
    high_risk = min(max_risk / 2, threshold(real, risks, 1 - _MISSED_BY_HIGH))
    return Gate(classifier, names, max_risk, high_risk), risks


def fit_right_gate(real: Sequence[Row], damaged: Sequence[Row], catch: float) -> tuple[RightGate, Array]:
    """The same for the right ventricle, on slices that label it."""
    classifier, risks = _fit(right_ventricle.terms([*real, *damaged]), real, damaged, "rv_unreliable")
    weights, intercept = coefficients(classifier)
    max_risk = min(HIGHEST_THRESHOLD, threshold(real, risks, catch, "rv_unreliable"))
    named = dict(zip(right_ventricle.TERMS, weights, strict=True))
    return RightGate(weights=named, intercept=intercept, max_risk=max_risk), risks


def _fit(features: Array, real: Sequence[Row], damaged: Sequence[Row], outcome: str) -> tuple[Any, Array]:
    unreliable, folds = (column([*real, *damaged], name) for name in (outcome, "fold"))
    weights = np.repeat([1, _WEIGHT_OF_DAMAGE * len(real) / max(1, len(damaged))], [len(real), len(damaged)])
    risks = np.empty(len(features))
    for held in (folds == fold for fold in np.unique(folds)):
        risks[held] = logistic(features[~held], unreliable[~held], weights[~held]).predict_proba(features[held])[:, 1]
    return logistic(features, unreliable, weights), risks[: len(real)]


def logistic(features: Array, positive: Array, weights: Array | None = None) -> Any:
    """An average slice is added once to each class, as a prior, so that a class with no member still has a chance."""
    average = features.mean(0)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.3, max_iter=1000))
    return classifier.fit(
        np.vstack([features, average, average]),
        np.append(positive, [False, True]),
        logisticregression__sample_weight=np.append(np.ones(len(features)) if weights is None else weights, [0.5, 0.5]),
    )


def coefficients(classifier: Any) -> tuple[list[float], float]:
    """A fitted `logistic` as weights and an intercept on the features themselves."""
    scaler, regression = classifier
    weights = regression.coef_[0] / scaler.scale_
    return weights.tolist(), float(regression.intercept_[0] - weights @ scaler.mean_)


def threshold(rows: Sequence[Row], risks: Array, catch: float, outcome: str = "unreliable") -> float:
    """The risk above which that share of the unreliable masks lies."""
    theirs = risks[column(rows, outcome)]
    return float(np.nextafter(np.quantile(theirs, 1 - catch, method="lower"), 0)) if len(theirs) else HIGHEST_THRESHOLD
