"""95% confidence intervals. They take the patient as the unit, since the slices of one heart are alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NotRequired, TypedDict

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.metrics import Share

RESAMPLES = 500
Z_95 = NormalDist().inv_cdf(0.975)
FEWEST_PATIENTS = 5
# So many resamples miss a kind of patient of which there are fewer than five.
_MOST_UNKNOWN_RESAMPLES_SHARE = 0.01


class Figure(TypedDict):
    """One score, with the two ends of its 95% interval where it has one. None says that patients were too few."""

    value: float
    interval: NotRequired[list[float] | None]


Figures = dict[str, Figure]
# A table's numeric columns by name, as floats. A missing value is NaN.
Columns = dict[str, Array]


def bootstrap(rows: Sequence[Mapping[str, object]], compute: Callable[[Columns], dict[str, float]]) -> Figures:
    """Compute figures from the rows' numeric columns, with intervals from resampling whole patients.

    A figure that is NaN is left out, and one that rests on under five patients has no interval. A patient who is drawn
    twice gets two numbers in the column `patient`.
    """
    if not rows:
        return {}
    columns = numeric_columns(rows)
    patient_rows = [np.flatnonzero(columns["patient"] == patient) for patient in np.unique(columns["patient"])]
    known = {name: value for name, value in compute(columns).items() if not np.isnan(value)}
    if (count := len(patient_rows)) < FEWEST_PATIENTS:
        return {name: Figure(value=float(value), interval=None) for name, value in known.items()}

    def figures_of(draws: Array) -> Columns:
        found = []
        for draw in draws:
            chosen = np.concatenate([patient_rows[patient] for patient in draw])
            numbers = np.repeat(np.arange(len(draw)), [len(patient_rows[patient]) for patient in draw])
            found.append(compute({name: values[chosen] for name, values in columns.items()} | {"patient": numbers}))
        return {name: np.array([figures.get(name, np.nan) for figures in found]) for name in known}

    alone = figures_of(np.arange(count)[:, None])
    resampled = figures_of(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)))
    return {
        name: Figure(value=float(value), interval=_interval(value, alone[name], resampled[name]))
        for name, value in known.items()
    }


def _interval(value: float, alone: Array, resampled: Array) -> list[float] | None:
    """Return a figure's interval, from its value in each patient `alone` and in each resample."""
    alone = alone[~np.isnan(alone)]
    if not len(alone):  # Like an AUROC, it sets two kinds of patient against each other. A perfect one never varies.
        if np.isnan(resampled).mean() > _MOST_UNKNOWN_RESAMPLES_SHARE or value in (0, 1):
            return None
    elif len(alone) < FEWEST_PATIENTS:
        return None
    elif isinstance(value, Share) and np.isin(alone, (0, 1)).all() and np.isclose(alone.mean(), value):
        # Each patient is a yes or a no. Resampling would make 0 of 15 seem certain.
        return list(wilson(value, len(alone)))
    return np.nanpercentile(resampled, [2.5, 97.5]).tolist()


def numeric_columns(rows: Sequence[Mapping[str, object]]) -> Columns:
    """Turn rows into columns, leaving out those that hold text."""
    numeric = [name for name in rows[0] if not any(isinstance(row[name], str) for row in rows)] if rows else []
    return {name: np.array([row[name] for row in rows], float) for name in numeric}


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Return Wilson's score interval for a proportion."""
    centre, scale = share + Z_95**2 / (2 * trials), 1 + Z_95**2 / trials
    reach = Z_95 * math.sqrt(share * (1 - share) / trials + Z_95**2 / (4 * trials**2))
    return (centre - reach) / scale if share else 0.0, (centre + reach) / scale if share < 1 else 1.0


def clustered_interval(events: Array, trials: Array) -> tuple[float, float] | None:
    """Return Wilson's interval for Σ events / Σ trials, from each patient's counts. None from under five patients.

    One heart's slices fail together, so n is the number of independent trials that would vary as much as the patients
    do, and at most the true number. A share of 0 or 1 shows no variance, and n is then the number of patients.
    """
    patients, total = len(trials), float(trials.sum())
    if patients < FEWEST_PATIENTS:
        return None
    share = float(events.sum()) / total
    variance = patients / (patients - 1) * float(np.square(events - share * trials).sum()) / total**2
    n = share * (1 - share) / max(variance, share * (1 - share) / total) if 0 < share < 1 else patients
    return wilson(share, n)
