"""Scores a normal-or-abnormal decision, and compares several ways to make it.

The intervals are score intervals. A bootstrap would give no width at all to a dozen patients, all decided rightly.
"""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from scipy import stats

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.intervals import FEWEST_PATIENTS, Z_95, Figure, Figures, wilson
from cardiqc_ray.learn.metrics import auroc


class FriedmanTest(TypedDict):
    """The result of Friedman's test. `ranks` has each model's mean rank, the best first."""

    blocks: int
    statistic: float
    p: float
    ranks: dict[str, float]


def decision_figures(probabilities: Array, abnormal: Array) -> Figures:
    """Score the decision at a probability of a half. A figure that can't be known is left out."""
    called = probabilities >= 0.5
    hits, positives = int((called & abnormal).sum()), int(abnormal.sum())
    figures = {
        "auc": _auc(probabilities, abnormal),
        "accuracy": _proportion(int((called == abnormal).sum()), len(called)),
        "sensitivity": _proportion(hits, positives),
        "specificity": _proportion(int((~called & ~abnormal).sum()), len(called) - positives),
        "precision": _proportion(hits, int(called.sum())),
        "f1": _f1(hits, int((called | abnormal).sum())),
        "brier": Figure(value=float(np.mean((probabilities - abnormal) ** 2))),
    }
    known = {name: figure for name, figure in figures.items() if figure}
    for figure in known.values():
        if len(called) < FEWEST_PATIENTS and "interval" in figure:
            figure["interval"] = None
    return known


def _proportion(hits: int, trials: int) -> Figure | None:
    return Figure(value=hits / trials, interval=list(wilson(hits / trials, trials))) if trials else None


def _f1(hits: int, union: int) -> Figure | None:
    """Compute F1 as 2J / (1 + J), where Jaccard's index J is a proportion and so has Wilson's interval."""
    if not union:
        return None
    value, *interval = (2 * jaccard / (1 + jaccard) for jaccard in (hits / union, *wilson(hits / union, union)))
    return Figure(value=value, interval=interval)


def _auc(scores: Array, abnormal: Array) -> Figure | None:
    """Compute the AUC with Newcombe's interval (2006): every AUC within 1.96 of its Hanley–McNeil standard errors."""
    if np.isnan(value := auroc(scores, abnormal)):
        return None
    true, half = np.linspace(0, 1, 10_001), len(scores) / 2
    variance = true * (1 - true) * (1 + (half - 1) * ((1 - true) / (2 - true) + true / (1 + true)))
    within = true[(true - value) ** 2 <= Z_95**2 * variance / (abnormal.sum() * (~abnormal).sum())]
    return Figure(value=value, interval=[float(within[0]), float(within[-1])])


def friedman(losses: Mapping[str, Array]) -> FriedmanTest | None:
    """Run Friedman's test on each model's loss in each block, allowing for ties. SciPy's refuses two models."""
    ranks = stats.rankdata(np.array(list(losses.values())), axis=0)
    models, blocks = ranks.shape
    if blocks < 2 or not (spread := float(((ranks - (models + 1) / 2) ** 2).sum())):
        return None
    statistic = (models - 1) * float(((ranks.sum(1) - blocks * (models + 1) / 2) ** 2).sum()) / spread
    mean_ranks = dict(sorted(zip(losses, ranks.mean(1).tolist(), strict=True), key=lambda entry: entry[1]))
    p = float(stats.chi2.sf(statistic, models - 1))
    return FriedmanTest(blocks=blocks, statistic=statistic, p=p, ranks=mean_ranks)
