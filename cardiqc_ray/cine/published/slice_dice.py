"""Scores segmenters without the detector, on crops around the boxes that the reference masks give."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.networks import NetworkTrial
from cardiqc_ray.cine.training.samples import without_augmentation
from cardiqc_ray.cine.training.slices import TrainingSlice, slices_of
from cardiqc_ray.cine.training.stack_samples import TrainingStack
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.loop import Report
from cardiqc_ray.learn.trials import digest
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import decode, dice
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.segmenter import Segmenter
from cardiqc_ray.nets.weights import load_segmenter
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class DiceTrial:
    """Scores the mean of `sources`, which are networks of one kind, on the cases named in `scored`.

    A source that isn't trained yet is trained first, so that one trial does both.
    """

    name: str
    sources: Sequence[NetworkTrial]
    scored: frozenset[str]
    result: Location

    @classmethod
    def plan(cls, name: str, sources: Sequence[NetworkTrial], cases: Sequence[Case]) -> "DiceTrial":
        """Name the result's file after all that shapes it, so that a stale one is never read."""
        shaped_by = [[source.checkpoint.name for source in sources], [(case.name, case.content_hash) for case in cases]]
        key = digest(shaped_by, sources[0].recipe.segmenter.views)
        return cls(
            name, sources, frozenset(case.name for case in cases), sources[0].checkpoint.parent / f"dice-{key}.json"
        )

    @property
    def done(self) -> bool:
        return self.result.exists() and all(source.done for source in self.sources)

    def __call__(self, cases: Sequence[Case], gpu: bool, threads: int, report: Report) -> None:
        for source in self.sources:
            if not source.done:
                source(cases, gpu, threads, report)
        use_threads(threads)
        recipe, kind = self.sources[0].recipe, int(self.sources[0].role)
        folds = [[source.weights()] for source in self.sources]
        segmenter = load_segmenter(
            recipe, folds, Runtime.choose(gpu), [recipe.segmenter.networks[kind]], self.sources[0].schema
        )
        write_json(
            self.result, {case.name: self._score_case(case, segmenter) for case in cases if case.name in self.scored}
        )

    def _score_case(self, case: Case, segmenter: Segmenter) -> list[list[list[float | None]]]:
        recipe, frames = self.sources[0].recipe, []
        stack_crop = TrainingStack(case, recipe).crop(recipe) if recipe.segmenter.sees_stacks else None
        for frame in range(len(case.labels)):
            items = list(slices_of(case, frame, recipe.enhancement))
            crops = [stack_crop or Crop.around(item.box, item.largest_side, recipe.crop) for item in items]
            pixels = np.stack(
                [crop.cut(without_augmentation(item, recipe)) for crop, item in zip(crops, items, strict=True)]
            )
            frames.append(
                [
                    _overlaps(decode(crop.paste(output.mean, item.shape, item.image.shape)), item)
                    for crop, item, output in zip(crops, items, segmenter.segment([pixels])[0], strict=True)
                ]
            )
        return frames


def _overlaps(predicted: LabelMap, item: TrainingSlice) -> list[float | None]:
    regions = ((mask.region("trabeculae"), mask.myocardium, mask.cavity) for mask in (predicted, item.labels))
    pairs = zip(*regions, (Label.TRABECULAE, Label.COMPACT, Label.CAVITY), strict=True)
    return [dice(a, b) if label in item.labelled and (a.any() or b.any()) else None for a, b, label in pairs]


def read_dice(trials: Iterable[DiceTrial]) -> dict[str, Array]:
    """Map each case's name to its Dice (frame, slice, structure), for trabeculae, myocardium and cavity.

    Dice is NaN for a structure that isn't labelled, or that neither mask has.
    """
    stored = (json.loads(trial.result.read_bytes()) for trial in trials)
    return {name: np.array(values, float) for part in stored for name, values in part.items()}
