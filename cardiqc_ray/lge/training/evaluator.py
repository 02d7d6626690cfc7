"""Runs an infarct bundle's networks on labelled patients."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.lge.config import Candidate, InfarctRecipe
from cardiqc_ray.lge.predictor import LgePredictor
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.patient_scores import PatientScores, score_patient

# The folds whose networks are averaged.
Folds = tuple[int, ...]


def evaluate_cases(
    workers: Workers,
    task: str,
    recipe: InfarctRecipe,
    files: Mapping[str, bytes],
    classifier: Candidate | None,
    cases: Sequence[tuple[Folds, LgeCase]],
) -> list[PatientScores]:
    """Score each case by the networks of the folds that are paired with it."""
    load = partial(LgePredictor, recipe, files, classifier, workers.resources)
    return workers.predict(task, cases, partial(_scorer, load))


def _scorer(
    load: Callable[[Folds, bool, int], LgePredictor], folds: Folds, gpu: bool, threads: int
) -> Callable[[LgeCase], PatientScores]:
    predict = load(folds, gpu, threads)
    return lambda case: score_patient(
        predict(case.pixels, case.aspect), case.pixels, case.tissues, predict.parameters, case.spacing
    )
