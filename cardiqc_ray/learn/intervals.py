"""95% intervals. Patients are the unit, since the slices of one heart are alike."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from cardiqc_ray.core.types import Array, Row

Columns = dict[str, Array]
RESAMPLES = 500
Z = NormalDist().inv_cdf(0.975)
_FEWEST_PATIENTS = 5


def bootstrap(rows: Sequence[Row], figures: Callable[[Columns], dict[str, float]]) -> dict[str, Row]:
    """Patients are drawn whole, since the slices of one heart are alike.

    A figure that can't be known is left out, and one patient gives no interval. A patient who is drawn twice gets two
    numbers in the column `patient`.
    """
    if not rows:
        return {}
    columns = numeric_columns(rows)
    theirs = [np.flatnonzero(columns["patient"] == patient) for patient in np.unique(columns["patient"])]
    resampled = []
    for draw in np.random.default_rng(0).integers(len(theirs), size=(RESAMPLES if theirs[1:] else 0, len(theirs))):
        chosen = np.concatenate([theirs[patient] for patient in draw])
        numbers = np.repeat(np.arange(len(draw)), [len(theirs[patient]) for patient in draw])
        resampled.append(figures({name: values[chosen] for name, values in columns.items()} | {"patient": numbers}))

    def interval(name: str) -> list[float] | None:
        return (
            np.nanpercentile([one.get(name, np.nan) for one in resampled], [2.5, 97.5]).tolist() if resampled else None
        )

    known = {name: value for name, value in figures(columns).items() if not np.isnan(value)}
    return {name: {"value": value, "interval": interval(name)} for name, value in known.items()}


def numeric_columns(rows: Sequence[Row]) -> Columns:
    numeric = [name for name in rows[0] if not any(isinstance(row[name], str) for row in rows)] if rows else []
    return {name: np.array([row[name] for row in rows], float) for name in numeric}


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's score interval of a proportion."""
    centre, scale = share + Z**2 / (2 * trials), 1 + Z**2 / trials
    reach = Z * math.sqrt(share * (1 - share) / trials + Z**2 / (4 * trials**2))
    return (centre - reach) / scale if share else 0.0, (centre + reach) / scale if share < 1 else 1.0


def clustered_interval(events: Array, trials: Array) -> tuple[float, float] | None:
    """Wilson's 95% interval of Σ events / Σ trials, given for each patient.

    One heart's slices fail together, so n is the number of independent trials that would vary as much as the patients
    do, and at most the true number. With no events, or nothing else, that can't be told, and n is the patients.
    """
    patients, total = len(trials), float(trials.sum())
    if patients < _FEWEST_PATIENTS:
        return None
    share = float(events.sum()) / total
    variance = patients / (patients - 1) * float(np.square(events - share * trials).sum()) / total**2
    n = share * (1 - share) / max(variance, share * (1 - share) / total) if 0 < share < 1 else patients
    return wilson(share, n)
