"""Compares the Dice that two arms of an experiment score on the same slices."""

from typing import TypedDict

import numpy as np
from scipy import stats

from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.intervals import FEWEST_PATIENTS

_RESAMPLES = 2000


class PairedDice(TypedDict):
    """One arm's Dice against another's.

    `low` and `high` bound the difference by a bootstrap over patients and over each arm's repeats. The figures named
    `slice_` take the slices as independent, as published, and overstate the evidence.
    """

    patients: int
    slices: int
    slices_empty_in_both: int
    dice: float
    dice_against: float
    difference: float
    low: float | None
    high: float | None
    slice_low: float
    slice_high: float
    slice_p: float
    rank_biserial: float


def paired(arm: Array, against: Array, patients: Array) -> PairedDice | None:
    """Compare two arrays of Dice (repeat, slice), or return None if fewer than two slices count.

    Dice is NaN where prediction and reference are both empty. That scores 1, but a slice that is NaN in every repeat of
    both arms is counted apart.
    """
    counted = ~(np.isnan(arm) & np.isnan(against)).all(0)
    arm, against = (np.nan_to_num(dice[:, counted], nan=1) for dice in (arm, against))
    if counted.sum() < 2:
        return None
    differences = arm.mean(0) - against.mean(0)
    difference, margin = float(differences.mean()), student_margin(differences)
    low, high = _bootstrap_difference(arm, against, patients[counted])
    return {
        "patients": len(set(patients[counted])),
        "slices": len(differences),
        "slices_empty_in_both": int((~counted).sum()),
        "dice": float(arm.mean()),
        "dice_against": float(against.mean()),
        "difference": difference,
        "low": low,
        "high": high,
        "slice_low": difference - margin,
        "slice_high": difference + margin,
        "slice_p": float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0,
        "rank_biserial": rank_biserial(differences),
    }


def finding(pair: PairedDice) -> str:
    """Say in words what the difference shows, by its interval over patients."""
    if pair["low"] is None or pair["high"] is None:
        return "too few patients"
    return "better" if pair["low"] > 0 else "worse" if pair["high"] < 0 else "no clear effect"


def student_margin(differences: Array) -> float:
    """Compute half the width of Student's 95% interval for the mean."""
    return float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))


def rank_biserial(differences: Array) -> float:
    """Compute the share of the ranks of |difference| that favours the arm, less the share against: −1 to 1."""
    nonzero = differences[differences != 0]
    ranks = stats.rankdata(np.abs(nonzero))
    return float(np.sign(nonzero) @ ranks / ranks.sum()) if len(nonzero) else 0.0


def _bootstrap_difference(arm: Array, against: Array, patients: Array) -> list[float | None]:
    member = patients == np.unique(patients)[:, None]
    if len(member) < FEWEST_PATIENTS:
        return [None, None]
    rng = np.random.default_rng(0)

    def draws(count: int) -> Array:
        return rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)

    weights = draws(len(member))
    arm_sums, against_sums = (
        ((draws(len(dice)) @ dice @ member.T) * weights).sum(1) / len(dice) for dice in (arm, against)
    )
    return np.percentile((arm_sums - against_sums) / (weights @ member.sum(1)), [2.5, 97.5]).tolist()
