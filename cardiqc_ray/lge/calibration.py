"""Converts a score to the probability that a patient, or a slice, is abnormal."""

import numpy as np
from pydantic import BaseModel

from cardiqc_ray.core.types import Array


class Platt(BaseModel):
    """Platt scaling: a logistic curve over the score's square root."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, scores: Array, abnormal: Array) -> "Platt":
        """Fit with Platt's softened targets, so that a few patients who happen to be separable give no certainty."""
        from sklearn.linear_model import LogisticRegression

        n_abnormal, n_normal = int(abnormal.sum()), int((~abnormal).sum())
        targets = np.where(abnormal, (n_abnormal + 1) / (n_abnormal + 2), 1 / (n_normal + 2))
        roots, classes = np.tile(np.sqrt(scores), 2)[:, None], np.repeat([1, 0], len(scores))
        model = LogisticRegression(C=1e4).fit(roots, classes, np.concatenate([targets, 1 - targets]))
        if model.coef_[0, 0] <= 0:  # More infarct must never make an infarct less likely.
            return cls(slope=0, intercept=np.log(targets.mean() / (1 - targets.mean())))
        return cls(slope=model.coef_[0, 0], intercept=model.intercept_[0])

    def __call__(self, scores: Array | float) -> Array:
        return 1 / (1 + np.exp(-(self.slope * np.sqrt(scores) + self.intercept)))

    @property
    def threshold(self) -> float | None:
        """Return the score at which the probability passes a half, or None if it never does."""
        return (self.intercept / self.slope) ** 2 if self.slope and self.intercept < 0 else None


class Calibration(BaseModel):
    """The curves of one way of deciding: for a patient's score, and for a slice's."""

    patients: Platt
    slices: Platt
