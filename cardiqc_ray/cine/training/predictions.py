"""Predictions on labelled cines, through the very steps that `curate` runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cardiqc_ray.cine.bundle import Networks
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import Prepared, prepare
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.config import Config, Curation, Recipe
from cardiqc_ray.learn.workers import Workers


def predict_cases(
    workers: Workers,
    task: str,
    recipe: Recipe,
    ensembles: Sequence[Networks],
    cases: Sequence[tuple[int, CorruptedCase]],
    choices: Curation | None = None,
) -> list[Prediction]:
    """Each case by the ensemble of that number. Without `choices`, the whole of it, as a model card describes it."""
    return predict_under_recipes(workers, task, [(recipe, networks) for networks in ensembles], cases, choices)


def predict_under_recipes(
    workers: Workers,
    task: str,
    models: Sequence[tuple[Recipe, Networks]],
    cases: Sequence[tuple[int, CorruptedCase]],
    choices: Curation | None = None,
) -> list[Prediction]:
    """The same where each ensemble has a recipe of its own. All must prepare their images alike."""
    config = Config(curate=choices or Curation(), resources=workers.resources)
    seen = workers.predict(task, cases, partial(_load, models, config), partial(_prepare, models[0][0]))
    return [
        replace(one, phases=dict(zip(shown.case.stack.phases, one.phases.values(), strict=True)))
        for one, (_, shown) in zip(seen, cases, strict=True)
    ]


def _prepare(recipe: Recipe, case: CorruptedCase) -> Prepared:
    return prepare(case.stack(), recipe.enhancement)


def _load(
    models: Sequence[tuple[Recipe, Networks]], config: Config, number: int, gpu: bool, threads: int
) -> CinePredictor:
    return CinePredictor(*models[number], config, gpu, threads)
