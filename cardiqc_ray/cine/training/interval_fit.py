"""Fits the interval for EF, on exams whose networks never saw their patient."""

from collections.abc import Mapping, Sequence

from cardiqc_ray.cine.interval import EfInterval, variance_terms
from cardiqc_ray.cine.training.records import ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import by_exam, exams_with_ef
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.conformal import fit_interval_weights
from cardiqc_ray.learn.metrics import column


def terms_and_errors(
    exams: Sequence[ScoredExam], slices: Sequence[ScoredSlice]
) -> tuple[list[dict[str, float]], Array]:
    """Return the variance terms and the error of EF for each exam that has an EF. The slices need their `risk`."""
    exams, exam_slices = exams_with_ef(exams), by_exam(slices)
    terms = [variance_terms(exam_slices[exam["exam"]]) for exam in exams]
    return terms, abs(column(exams, "ef_percent") - column(exams, "reference_ef_percent"))


def fit_interval(terms: Sequence[Mapping[str, float]], errors: Array) -> EfInterval | None:
    """Fit the interval, or return None if the exams are too few."""
    weights = fit_interval_weights(terms, errors)
    return EfInterval(weights=weights) if weights else None
