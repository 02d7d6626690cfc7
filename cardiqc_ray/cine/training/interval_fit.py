"""Fitting the interval for EF, on exams whose networks never saw their patient."""

from collections.abc import Sequence

from cardiqc_ray.cine.interval import TERMS, EfInterval
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.conformal import fit_reach


def fit_interval(terms: Sequence[Row], errors: Array) -> EfInterval | None:
    weights = fit_reach([{name: row[name] for name in TERMS} for row in terms], errors)
    return EfInterval(weights=weights) if weights else None
