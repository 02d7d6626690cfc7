"""A bundle's networks on labelled patients."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.lge.config import Candidate, InfarctRecipe
from cardiqc_ray.lge.predictor import LgePredictor
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.patient_scores import PatientScores, score_patient


def evaluate_cases(
    workers: Workers,
    task: str,
    recipe: InfarctRecipe,
    files: Mapping[str, bytes],
    classifier: Candidate | None,
    cases: Sequence[tuple[tuple[int, ...], LgeCase]],
) -> list[PatientScores]:
    """Each case by the networks of the folds beside it."""
    load = partial(LgePredictor, recipe, files, classifier, workers.resources)
    return workers.predict(task, cases, partial(_scorer, load))


def _scorer(load: Callable[..., LgePredictor], *arguments: Any) -> Callable[[LgeCase], PatientScores]:
    predict = load(*arguments)
    return lambda case: score_patient(
        predict(case.pixels, case.aspect), case.pixels, case.tissues, predict.parameters, case.spacing
    )
