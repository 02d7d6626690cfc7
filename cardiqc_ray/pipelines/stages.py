"""Builders of the stages. They import PyTorch only once called, so a process that plans a job is spared it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from cardiqc_ray.core.config import Config, Recipe
from cardiqc_ray.core.types import Observation
from cardiqc_ray.io.locations import Location
from cardiqc_ray.methods.enhancement import enhance
from cardiqc_ray.models.bundle import Bundle, Networks
from cardiqc_ray.pipelines.prepare import Prepared
from cardiqc_ray.pipelines.read import Read


def build_reader(source: Location, bundle: Bundle, config: Config) -> Read:
    filters = None if config.resources.enhance_on_gpu else enhance
    return Read(source.absolute(), bundle.index.recipe.enhancement, config.curate, filters)


def build_analyser(bundle: Bundle, config: Config, gpu: bool, threads: int) -> Callable[[Any], Any]:
    from cardiqc_ray.pipelines.analyse import Analyse

    return Analyse(bundle, config, gpu, threads)


def build_observers(
    recipe: Recipe, teams: Sequence[Networks], config: Config, gpu: bool, threads: int
) -> Callable[[tuple[int, int, Prepared]], tuple[int, Observation]]:
    """Takes an item's number, which of the `teams` is to look at it, and its images."""
    from cardiqc_ray.pipelines.observe import Observer

    @lru_cache(maxsize=1)
    def observer(team: int) -> Observer:
        return Observer(recipe, teams[team], config, gpu, threads)

    observer(0)
    return lambda item: (item[0], observer(item[1])(item[2]))
