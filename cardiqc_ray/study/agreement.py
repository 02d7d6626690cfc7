"""The statistics of agreement between readings of the same exams."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from cardiqc_ray.core.types import Array

# With fewer pairs, a standard deviation says next to nothing.
FEWEST_PAIRS = 5
_LIMITS_SD = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class CrossTable(NamedTuple):
    """How many exams lie below a threshold by both readings, by only one of them, or by neither."""

    both: int
    only_first: int
    only_second: int
    neither: int

    @classmethod
    def below(cls, threshold: float, first: Array, second: Array) -> "CrossTable":
        a, b = first < threshold, second < threshold
        return cls(*(int(cell.sum()) for cell in (a & b, a & ~b, ~a & b, ~a & ~b)))

    @property
    def agreement(self) -> float:
        return (self.both + self.neither) / sum(self)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa, or None if both readings put every exam on one side."""
        first, second = (self.both + self.only_first) / sum(self), (self.both + self.only_second) / sum(self)
        chance = first * second + (1 - first) * (1 - second)
        return (self.agreement - chance) / (1 - chance) if chance < 1 else None


def limits_of_agreement(differences: Array, bias: float | None = None) -> Estimate:
    """Return the bias, and Bland and Altman's limits: the bias ± 1.96 standard deviations.

    The bias is the mean of the differences, unless it is given.
    """
    bias = float(differences.mean()) if bias is None else bias
    reach = _LIMITS_SD * float(differences.std(ddof=1))
    return Estimate(bias, bias - reach, bias + reach)


def intraclass_correlation(ratings: Array) -> Estimate | None:
    """Compute the two-way ICC for absolute agreement of single readings, with its 95% confidence interval.

    That is Shrout and Fleiss's ICC(2,1), and McGraw and Wong's ICC(A,1). `ratings` is indexed (exam, reader). It is
    None if the exams don't differ.
    """
    n, k = ratings.shape
    by_exam, by_reader = ratings.mean(1, keepdims=True), ratings.mean(0, keepdims=True)
    # The analysis of variance's mean squares.
    exams, readers = k * by_exam.var(ddof=1), n * by_reader.var(ddof=1)
    error = ((ratings - by_exam - by_reader + ratings.mean()) ** 2).sum() / ((n - 1) * (k - 1))
    if np.isclose(exams, 0):
        return None
    icc = (exams - error) / (exams + (k - 1) * error + k * (readers - error) / n)
    if np.isclose(icc, 1, rtol=0, atol=1e-12):
        return Estimate(1, 1, 1)
    a, b = k * icc * readers, (n * (1 - icc) + k * icc * (n - 1)) * error
    freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
    rest = k * readers + (k * n - k - n) * error
    scaled = exams / fdtri(n - 1, freedom, 0.975), exams * fdtri(freedom, n - 1, 0.975)
    return Estimate(float(icc), *(float(n * (square - error) / (rest + n * square)) for square in scaled))
