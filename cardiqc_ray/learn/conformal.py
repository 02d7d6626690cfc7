"""Fitting a 90% interval for a measure, on patients whom the networks never saw."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from cardiqc_ray.core.types import Array, Row

COVERAGE = 0.9
# With fewer exams, not even the largest error bounds nine in ten of those to come.
FEWEST_EXAMS = math.ceil(COVERAGE / (1 - COVERAGE) - 1e-9)
# How far, as a logarithm, a term's weight is expected to lie from an equal share.
_PRIOR_SPREAD = 0.7


def fit_reach(terms: Sequence[Row], errors: Array) -> dict[str, float] | None:
    """The weights that make the errors likeliest, scaled so that the interval holds 90% of new exams.

    The interval reaches √(Σ weight · term) to either side.
    The errors are taken as Laplace's, since a slice won or lost makes a long tail. The scale is a conformal quantile,
    so the coverage doesn't rest on that.
    """
    if len(errors) < FEWEST_EXAMS:
        return None
    names = list(terms[0])
    values, errors = np.array([[row[name] for name in names] for row in terms]), np.maximum(np.abs(errors), 1e-3)
    equal = errors.mean() ** 2 / len(names) / np.maximum(values.mean(0), 1e-6)

    def cost(logs: Array) -> float:
        spread = np.sqrt(values @ (equal * np.exp(logs)))
        return float(np.sum(np.log(spread) + errors / spread) + logs @ logs / (2 * _PRIOR_SPREAD**2))

    weights = equal * np.exp(minimize(cost, np.zeros(len(names))).x)
    scale = conformal_quantile(errors / np.sqrt(values @ weights))
    return dict(zip(names, (weights * scale**2).tolist(), strict=True))


def conformal_quantile(scores: Array) -> float:
    """The score that a new one stays within with a chance of 90%."""
    return float(np.sort(scores)[min(len(scores), math.ceil(COVERAGE * (len(scores) + 1) - 1e-9)) - 1])
