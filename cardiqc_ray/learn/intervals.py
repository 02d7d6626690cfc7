"""95% confidence intervals. They take the patient as the unit, since the slices of one heart are alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NotRequired, TypedDict

import numpy as np

from cardiqc_ray.core.types import Array

RESAMPLES = 500
Z_95 = NormalDist().inv_cdf(0.975)
_FEWEST_PATIENTS = 5


class Figure(TypedDict):
    """One score, with the two ends of its 95% interval where there is one."""

    value: float
    interval: NotRequired[list[float] | None]


Figures = dict[str, Figure]
# A table's numeric columns by name, as floats. A missing value is NaN.
Columns = dict[str, Array]


def bootstrap(rows: Sequence[Mapping[str, object]], compute: Callable[[Columns], dict[str, float]]) -> Figures:
    """Compute figures from the rows' numeric columns, with intervals from resampling whole patients.

    A figure that is NaN is left out, and a single patient gives no interval. A patient who is drawn twice gets two
    numbers in the column `patient`.
    """
    if not rows:
        return {}
    columns = numeric_columns(rows)
    patient_rows = [np.flatnonzero(columns["patient"] == patient) for patient in np.unique(columns["patient"])]
    count, resampled = len(patient_rows), []
    for draw in np.random.default_rng(0).integers(count, size=(RESAMPLES if count > 1 else 0, count)):
        chosen = np.concatenate([patient_rows[patient] for patient in draw])
        numbers = np.repeat(np.arange(count), [len(patient_rows[patient]) for patient in draw])
        resampled.append(compute({name: values[chosen] for name, values in columns.items()} | {"patient": numbers}))

    def interval(name: str) -> list[float] | None:
        values = [figures.get(name, np.nan) for figures in resampled]
        return np.nanpercentile(values, [2.5, 97.5]).tolist() if values else None

    known = {name: value for name, value in compute(columns).items() if not np.isnan(value)}
    return {name: Figure(value=value, interval=interval(name)) for name, value in known.items()}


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
    if patients < _FEWEST_PATIENTS:
        return None
    share = float(events.sum()) / total
    variance = patients / (patients - 1) * float(np.square(events - share * trials).sum()) / total**2
    n = share * (1 - share) / max(variance, share * (1 - share) / total) if 0 < share < 1 else patients
    return wilson(share, n)
