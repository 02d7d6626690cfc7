"""Fits the cleaning rules, whose published lines were drawn by eye."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from cardiqc_ray.cine.published.cleaning import CleaningRules, Line, side_of
from cardiqc_ray.cine.training.calibration import coefficients, fit_logistic
from cardiqc_ray.cine.training.records import ScoredSlice
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.metrics import column

# The quantiles of the confidence in a valid cavity that are tried as thresholds.
_QUANTILES = np.linspace(0.02, 0.7, 18)


def fit_cleaning(rows: Sequence[ScoredSlice], confidences: tuple[float, float, float] | None) -> CleaningRules:
    """Fit the rules, keeping the three `confidences` if they are given.

    The first line separates open rings from closed ones, and the rest separates unreliable masks from reliable ones.
    Slices with no ventricle in either mask teach nothing: the rules discard them anyway.
    """
    rows = [row for row in rows if not row["both_empty"]]
    valid, opening, area = (
        column(rows, name) for name in ("valid_cavity_confidence", "open_ring_confidence", "valid_cavity_area_share")
    )
    open_line = _fit_line(valid, opening, column(rows, "open_ring"))
    real = ~column(rows, "damaged")
    closed = (side_of(open_line, valid, opening) <= 0)[real]
    valid, area, reliable = valid[real], area[real], ~column(rows, "unreliable")[real]

    def scored_rules(doubtful: float, sure: float) -> tuple[float, CleaningRules]:
        between = closed & (valid >= doubtful) & (valid < sure)
        area_line = _fit_line(valid[between], area[between], reliable[between], rising=True)
        keep = closed & (valid >= sure) | between & (side_of(area_line, valid, area) > 0)
        # Youden's index: the share of reliable masks kept, less that of unreliable ones.
        gain = keep[reliable].sum() / max(1, reliable.sum()) - keep[~reliable].sum() / max(1, (~reliable).sum())
        return gain, CleaningRules(open_line, confidences or (doubtful, doubtful, sure), area_line)

    pairs = (
        [confidences[1:]] if confidences else combinations_with_replacement(np.quantile(valid, _QUANTILES).tolist(), 2)
    )
    return max((scored_rules(*pair) for pair in pairs), key=lambda scored: scored[0])[1]


def _fit_line(x: Array, y: Array, positive: Array, rising: bool = False) -> Line:
    """Fit a line that is above 0 on the side of the positives, with both classes weighing the same.

    With `rising`, more of x or of y never counts against a point, so the line itself falls.
    """
    if positive.all() or not positive.any():
        return 0.0, 0.0, 1.0 if positive.any() else -1.0
    points, weights = np.column_stack([x, y]), 0.5 / np.where(positive, positive.mean(), 1 - positive.mean())
    (a, b), c = coefficients(fit_logistic(points, positive, weights))
    if rising and min(a, b) < 0:
        (a, b), c = coefficients(fit_logistic(points * [a > 0, b > 0], positive, weights))
    return a, b, c
