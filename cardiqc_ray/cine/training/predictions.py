"""Runs networks on labelled cines, through the same steps that `curate` runs."""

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
    models: Sequence[tuple[Recipe, Networks]],
    cases: Sequence[tuple[int, CorruptedCase]],
    choices: Curation | None = None,
) -> list[Prediction]:
    """Predict each case by the one of `models` whose index is paired with it.

    All the recipes must prepare their images alike. Without `choices`, the default settings of `curate` hold.
    """
    config = Config(curate=choices or Curation(), resources=workers.resources)
    predictions = workers.predict(task, cases, partial(_load, models, config), partial(_prepare, models[0][0]))
    # A lone frame is predicted as the phase that it is named, and scored under the phase that its case has.
    return [
        replace(prediction, phases=dict(zip(shown.case.stack.phases, prediction.phases.values(), strict=True)))
        for prediction, (_, shown) in zip(predictions, cases, strict=True)
    ]


def _prepare(recipe: Recipe, case: CorruptedCase) -> Prepared:
    return prepare(case.stack(), recipe.enhancement)


def _load(
    models: Sequence[tuple[Recipe, Networks]], config: Config, index: int, gpu: bool, threads: int
) -> CinePredictor:
    return CinePredictor(*models[index], config, gpu, threads)
