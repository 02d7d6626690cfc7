"""What `risk` has to beat. Each baseline gets a chance and a threshold in the way that `risk` does.

They are a seeded random number, the distance from just above the stack's middle, the mask's area over the largest of
its phase, the lower of the detector's two confidences, and the five published features.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import expit

from cardiqc_ray.cine.bundle import Baseline
from cardiqc_ray.cine.published.gate import IN_SHARES
from cardiqc_ray.cine.training.calibration import coefficients, logistic, threshold
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.metrics import column


def _from_middle(row: Row) -> float:
    return abs(row["position"] - 0.45)


_TERMS: dict[str, Callable[[Row], list[float]]] = {
    "position": lambda row: [_from_middle(row)],
    "size": lambda row: [-row["relative_size"]],
    "detector": lambda row: [-min(row["lv_confidence"], row["cavity_confidence"])],
    "published_features": lambda row: [*(row[name] for name in IN_SHARES), _from_middle(row)],
    "published": lambda row: [row["published_quality"] == level for level in ("low", "medium")],
    "cleaning": lambda row: [not row["cleaning_keep"], row["valid_cavity_confidence"], row["open_ring_confidence"]],
}
# These rank the slices by one term, so they need no fitting for that. A bundle of format 1 has fitted none.
_RANKS = ("random", "position", "size", "detector")
# These are gates, with verdicts of their own.
_GATES = ("published", "cleaning")
NAMES = ("random", *_TERMS)


def _terms(name: str, rows: Sequence[Row]) -> Array:
    if name == "random":
        return np.random.default_rng(0).random((len(rows), 1))
    return np.array([_TERMS[name](row) for row in rows], float)


def fit_baselines(rows: Sequence[Row], catch: float) -> dict[str, Baseline]:
    """On the slices with a ventricle in either mask, which are those that they are scored on."""
    rows, baselines = [row for row in rows if not row["both_empty"]], {}
    for name in NAMES:
        features = _terms(name, rows)
        classifier = logistic(features, column(rows, "unreliable"))
        weights, intercept = coefficients(classifier)
        cut = threshold(rows, classifier.predict_proba(features)[:, 1], catch)
        baselines[name] = Baseline(weights=weights, intercept=intercept, threshold=cut)
    return baselines


def with_baselines(rows: Sequence[Row], baselines: Mapping[str, Baseline]) -> list[Row]:
    """Adds NAME_risk and NAME_keep for each baseline, or where none was fitted, NAME_rank for those that have one."""
    columns = {} if baselines else {f"{name}_rank": _terms(name, rows)[:, 0] for name in _RANKS}
    for name, baseline in baselines.items():
        columns[f"{name}_risk"] = risks = expit(_terms(name, rows) @ baseline.weights + baseline.intercept)
        if name not in _GATES:
            columns[f"{name}_keep"] = risks <= baseline.threshold
    return [row | {name: values[k].item() for name, values in columns.items()} for k, row in enumerate(rows)]
