"""The simple gates that `risk` has to beat. Each gets a chance and a threshold in the same way as `risk`.

They are a seeded random number, the distance from just above the stack's middle, the mask's area over the largest of
its phase, the lower of the detector's two confidences, and the published features and gates.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.published import scores as published
from cardiqc_ray.cine.training.calibration import coefficients, fit_logistic, rejection_threshold
from cardiqc_ray.cine.training.records import ScoredSlice
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.metrics import column

# The position in the stack, from 0 at the base to 1, at which masks fail least.
_SAFEST_POSITION = 0.45


class _Method(NamedTuple):
    """A baseline's terms, and the columns that it fills.

    The published gates have no `keep` column, since they give verdicts themselves. A baseline of a single term has a
    `rank` column, since it can rank the slices without having been fitted.
    """

    terms: Callable[[ScoredSlice], list[float]] | None
    risk: Literal[
        "random_risk",
        "position_risk",
        "size_risk",
        "detector_risk",
        "published_features_risk",
        "published_risk",
        "cleaning_risk",
    ]
    keep: Literal["random_keep", "position_keep", "size_keep", "detector_keep", "published_features_keep"] | None = None
    rank: Literal["random_rank", "position_rank", "size_rank", "detector_rank"] | None = None

    def features(self, rows: Sequence[ScoredSlice]) -> Array:
        """Return the terms (slice, term). The baseline that has none draws random numbers."""
        if not self.terms:
            return np.random.default_rng(0).random((len(rows), 1))
        return np.array(list(map(self.terms, rows)), float)


def _position_terms(row: ScoredSlice) -> list[float]:
    return [abs(row["position"] - _SAFEST_POSITION)]


def _detector_terms(row: ScoredSlice) -> list[float]:
    return [-min(row["lv_confidence"], row["cavity_confidence"])]


_METHODS = {
    "random": _Method(None, "random_risk", "random_keep", "random_rank"),
    "position": _Method(_position_terms, "position_risk", "position_keep", "position_rank"),
    "size": _Method(lambda row: [-row["relative_size"]], "size_risk", "size_keep", "size_rank"),
    "detector": _Method(_detector_terms, "detector_risk", "detector_keep", "detector_rank"),
    "published_features": _Method(
        lambda row: published.feature_terms(row) + _position_terms(row),
        "published_features_risk",
        "published_features_keep",
    ),
    "published": _Method(published.quality_terms, "published_risk"),
    "cleaning": _Method(published.cleaning_terms, "cleaning_risk"),
}
BASELINE_NAMES = tuple(_METHODS)


def fit_baselines(rows: Sequence[ScoredSlice], catch: float) -> dict[str, Baseline]:
    """Fit each baseline on the slices with a ventricle in either mask, which are those that it is scored on."""
    rows = [row for row in rows if not row["both_empty"]]
    unreliable, baselines = column(rows, "unreliable"), {}
    for name, method in _METHODS.items():
        features = method.features(rows)
        classifier = fit_logistic(features, unreliable)
        weights, intercept = coefficients(classifier)
        threshold = rejection_threshold(classifier.predict_proba(features)[:, 1], unreliable, catch)
        baselines[name] = Baseline(weights=weights, intercept=intercept, threshold=threshold)
    return baselines


def with_baselines(rows: Sequence[ScoredSlice], baselines: Mapping[str, Baseline]) -> list[ScoredSlice]:
    """Add each baseline's chance and verdict to the rows, or its rank if the bundle has fitted no baselines."""
    rows = [row.copy() for row in rows]
    for name, method in _METHODS.items():
        if baseline := baselines.get(name):
            risks = expit(method.features(rows) @ baseline.weights + baseline.intercept)
            for row, risk in zip(rows, risks.tolist(), strict=True):
                row[method.risk] = risk
                if method.keep:
                    row[method.keep] = risk <= baseline.threshold
        elif method.rank:
            for row, rank in zip(rows, method.features(rows)[:, 0].tolist(), strict=True):
                row[method.rank] = rank
    return rows
