"""The thresholds that turn the Dice of several models on a slice into its published quality label.

Arrays of Dice are (slice, model). Trabecular Dice is NaN where neither mask has any: that shapes no threshold, and
makes a slice neither `low` nor `high`.
"""

from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.types import Array

QUALITIES = ("low", "medium", "high")
_LOW_QUANTILE = 0.25


def knee(scores: Array) -> float:
    """Find where the best scores stop adding more than their share: the rank, in 0..1, with the largest y − x.

    x is the rank in descending order, and y the cumulative sum, each scaled to run from 0 to 1.
    """
    total = np.cumsum(np.sort(scores)[::-1])
    if len(total) < 2 or total[-1] == total[0]:
        return 0.0
    x, y = np.linspace(0, 1, len(total)), (total - total[0]) / (total[-1] - total[0])
    return float(x[np.argmax(y - x)])


@dataclass(frozen=True)
class QualityScale:
    """Holds each model's trabecular Dice below which a slice is `low`, and from which it is `high`.

    `level` is the quantile that gave `high_from`. A slice whose compact layer scores below `compact_floor`, on average
    over the models, drops one level.
    """

    low_below: list[float]
    high_from: list[float]
    level: float
    compact_floor: float

    @classmethod
    def fit(cls, trabeculae: Array, compact: Array) -> "QualityScale":
        counted = ~np.isnan(trabeculae).any(1)
        trabeculae = trabeculae[counted] if counted.any() else np.zeros_like(trabeculae)
        low_below = np.quantile(trabeculae, _LOW_QUANTILE, axis=0)
        rest = trabeculae[(trabeculae >= low_below).all(1)]
        level = _LOW_QUANTILE + (1 - float(np.mean([knee(scores) for scores in rest.T]))) * (1 - _LOW_QUANTILE)
        compact_floor = float(np.quantile(compact, _LOW_QUANTILE, axis=0).mean())
        return cls(low_below.tolist(), np.quantile(trabeculae, level, axis=0).tolist(), level, compact_floor)

    def labels(self, trabeculae: Array, compact: Array) -> list[str]:
        low, medium = (trabeculae < self.low_below).any(1), ~(trabeculae >= self.high_from).any(1)
        levels = np.where(low, 0, np.where(medium, 1, 2)) - (compact.mean(1) < self.compact_floor)
        return [QUALITIES[level] for level in levels.clip(0)]
