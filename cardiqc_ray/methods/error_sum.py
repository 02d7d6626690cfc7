"""The distribution of a sum of errors, each of which happens only with some chance.

An error that happens is normally distributed, and its `scale` is its standard deviation. Independent errors add by
multiplying their characteristic functions, which are sampled here at fixed frequencies.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cardiqc_ray.core.types import Array

# Errors are in points or percent. These bounds keep the sampling exact to about 0.1% for the sizes that matter.
LARGEST_SCALE = 40
_FREQUENCY_STEP = 0.03
_FREQUENCIES = np.arange(0.5, 220) * _FREQUENCY_STEP
# No measure is exact, so a small normal error is always in the sum. It also ends the spectrum within those frequencies.
_EXACTNESS = np.exp(-np.square(0.4 * _FREQUENCIES))
_LEAST_DENSITY = 1e-5
_REACHES = np.concatenate([np.arange(0, 20, 0.25), np.arange(20, 101, 2)])
_TO_SHARE_WITHIN = 2 / np.pi * _FREQUENCY_STEP * np.sin(np.outer(_FREQUENCIES, _REACHES)) / _FREQUENCIES[:, None]


@dataclass(frozen=True)
class ErrorSum:
    """A sum of errors, as its characteristic function."""

    spectrum: Array

    @classmethod
    def of(cls, chances: Array, scales: Array) -> Self:
        return cls(_EXACTNESS * (1 + chances[:, None] * np.expm1(-_exponents(scales))).prod(0))

    def plus(self, scale: float) -> Self:
        """Add an error that always happens."""
        return type(self)(self.spectrum * np.exp(-_exponents(np.array(scale))))

    def chance_beyond(self, reach: float) -> float:
        """Return the chance that the sum is further than this from 0."""
        return float(np.clip(1 - np.interp(reach, _REACHES, self.spectrum @ _TO_SHARE_WITHIN), 0, 1))

    def reach(self, share: float) -> float:
        """Return how far from 0 the sum stays with this chance, or 100 if that is further still."""
        return float(np.interp(share, np.maximum.accumulate(self.spectrum @ _TO_SHARE_WITHIN), _REACHES))


def log_likelihoods(chances: Array, scales: Array, observed: Array) -> tuple[Array, Array]:
    """Return the log density of each `observed` sum of errors (sum, error), and its slope by each log scale."""
    spectra = np.exp(-(exponents := _exponents(scales).clip(max=30)))
    factors = 1 - chances[..., None] + chances[..., None] * spectra
    waves = _EXACTNESS * factors.prod(1) * np.cos(np.outer(observed, _FREQUENCIES)) * _FREQUENCY_STEP / np.pi
    densities = waves.sum(1).clip(0) + _LEAST_DENSITY
    slopes = -2 * chances * np.einsum("sef,sf->se", exponents * spectra / factors, waves)
    return np.log(densities), slopes * (scales < LARGEST_SCALE) / densities[:, None]


def _exponents(scales: Array) -> Array:
    """Return the negative logarithm of the characteristic function of each of these errors, if it happens."""
    return np.square(np.minimum(scales, LARGEST_SCALE)[..., None] * _FREQUENCIES) / 2
