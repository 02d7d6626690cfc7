"""Fits the interval for EF, on exams whose networks never saw their patient."""

from collections.abc import Callable, Mapping, Sequence

from cardiqc_ray.cine.interval import EfInterval, variance_terms
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.training.records import ScoredExam, ScoredSlice
from cardiqc_ray.cine.training.scoring import Compared, by_exam, by_fold, exams_with_ef, with_trust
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


def with_trust_out_of_fold(
    compared: Compared,
    slices: Sequence[ScoredSlice],
    interval_on: Callable[[Sequence[ScoredExam]], EfInterval | None],
    widest: float,
) -> list[ScoredExam]:
    """Judge each exam under the interval that `interval_on` fits on the other folds. The slices need their verdicts."""
    rows = []
    for held_out, others in by_fold(compared.exams):
        rows += with_trust(held_out, slices, compared.stacks, CineSettings(interval_on(others), widest))
    return sorted(rows, key=lambda row: row["exam"])
