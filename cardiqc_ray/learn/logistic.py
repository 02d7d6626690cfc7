"""Fits logistic regressions under priors that suit few examples."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cardiqc_ray.core.types import Array

# The prior's standard deviation in `fit_rising`, in log odds for one standard deviation of a term.
_RISING_SD = 3


def fit_near(
    weights: Sequence[float],
    intercept: float,
    terms: Array,
    positive: Array,
    prior_sd: tuple[float, float],
    counts: Array | float = 1,
) -> tuple[Array, float]:
    """Fit a logistic regression under a normal prior around the given weights and intercept.

    `prior_sd` is that of the change in log odds: for all examples, and for one standard deviation of a term.
    `counts` says how much each example weighs.
    """
    intercept_sd, weight_sd = prior_sd
    # A term that hardly varies among these examples could otherwise take any weight.
    centre, scale = terms.mean(0), weight_sd / np.maximum(terms.std(0), 0.1)
    design = np.column_stack([(terms - centre) * scale, np.full(len(terms), intercept_sd)])
    before = terms @ weights + intercept

    def cost(move: Array) -> tuple[float, Array]:
        odds = before + design @ move
        value = np.sum(counts * (np.logaddexp(0, odds) - positive * odds)) + move @ move / 2
        return float(value), design.T @ (counts * (expit(odds) - positive)) + move

    move = minimize(cost, np.zeros(design.shape[1]), jac=True).x
    shift = move[:-1] * scale
    return weights + shift, float(intercept + intercept_sd * move[-1] - shift @ centre)


def fit_rising(terms: Array, positive: Array, counts: Array) -> tuple[Array, float]:
    """Fit a logistic regression in which no term lowers the chance, however the examples happen to fall.

    `counts` says how much each example weighs. The terms should be centred.
    """
    scale = _RISING_SD / np.maximum(terms.std(0), 0.01)
    design = np.column_stack([terms * scale, np.ones(len(terms))])
    has_prior = np.arange(design.shape[1]) < terms.shape[1]

    def cost(weights: Array) -> tuple[float, Array]:
        odds, pull = design @ weights, weights * has_prior
        value = np.sum(counts * (np.logaddexp(0, odds) - positive * odds)) + pull @ pull / 2
        return float(value), design.T @ (counts * (expit(odds) - positive)) + pull

    bounds = [(0 if bounded else None, None) for bounded in has_prior]
    weights = minimize(cost, np.zeros(design.shape[1]), jac=True, bounds=bounds).x
    return weights[:-1] * scale, float(weights[-1])
