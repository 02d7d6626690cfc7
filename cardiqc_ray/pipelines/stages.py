"""Builders of the model stages. They import PyTorch only once called, so a process that plans a job is spared it."""

from collections.abc import Callable, Mapping
from typing import Any

from cardiqc_ray.core.config import Config, Enhancement, Recipe
from cardiqc_ray.core.types import Observation, Stack
from cardiqc_ray.models.bundle import Bundle
from cardiqc_ray.pipelines.prepare import Prepared, prepare


def build_analyser(bundle: Bundle, config: Config, gpu: bool, threads: int) -> Callable[[Any], Any]:
    from cardiqc_ray.pipelines.analyse import Analyse

    return Analyse(bundle, config, gpu, threads)


def prepare_numbered(enhancement: Enhancement, item: tuple[int, Stack]) -> tuple[int, Prepared]:
    return item[0], prepare(item[1], enhancement)


def build_numbered_observer(
    recipe: Recipe, files: Mapping[str, bytes], config: Config, gpu: bool, threads: int
) -> Callable[[tuple[int, Prepared]], tuple[int, Observation]]:
    from cardiqc_ray.pipelines.observe import Observer

    observe = Observer(recipe, files, config, gpu, threads)
    return lambda item: (item[0], observe(item[1]))
