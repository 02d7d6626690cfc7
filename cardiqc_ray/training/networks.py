"""Training the detector and the segmenters: one independent trial each."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.io.locations import Location
from cardiqc_ray.models.detector import build_detector, detection_loss
from cardiqc_ray.models.runtime import Runtime, use_threads
from cardiqc_ray.models.vitunet import ViTUNeT
from cardiqc_ray.training.cases import Case
from cardiqc_ray.training.loop import Report, fit
from cardiqc_ray.training.losses import segmentation_loss
from cardiqc_ray.training.samples import Samples


@dataclass(frozen=True)
class NetworkTrial:
    """Trains segmenter number `member` of the recipe, or the detector where that is None."""

    name: str
    recipe: Recipe
    member: int | None
    checkpoint: Location

    def __call__(self, cases: Sequence[Case], gpu: bool, threads: int, report: Report) -> None:
        use_threads(threads)
        seed = self.recipe.seed + (0 if self.member is None else 1 + self.member)
        torch.manual_seed(seed)
        samples, runtime = Samples(cases, self.recipe), Runtime.choose(gpu)
        if self.member is None:
            self._detector(samples, runtime, seed, report)
        else:
            self._segmenter(self.member, samples, runtime, seed, report)

    def _detector(self, samples: Samples, runtime: Runtime, seed: int, report: Report) -> None:
        config = self.recipe.detector
        network = runtime.place(build_detector(config))
        loss = detection_loss(network)

        def batch_loss(rng: np.random.Generator) -> Tensor:
            images, boxes = samples.for_detector(config.schedule.batch, rng)
            with runtime.autocast():
                output = network(runtime.images(images))
            return loss(output, torch.from_numpy(boxes))

        fit(network, batch_loss, config.schedule, seed, self.checkpoint, report)

    def _segmenter(self, member: int, samples: Samples, runtime: Runtime, seed: int, report: Report) -> None:
        config = self.recipe.segmenter
        network = runtime.place(ViTUNeT(config.networks[member], self.recipe.crop.size))

        def batch_loss(rng: np.random.Generator) -> Tensor:
            crops, shares = samples.for_segmenter(config.schedule.batch, rng)
            with runtime.autocast():
                logits = network(runtime.images(crops))
            return segmentation_loss(logits, torch.from_numpy(shares).to(logits.device).movedim(3, 1), config.loss)

        fit(network, batch_loss, config.schedule, seed, self.checkpoint, report)


def plan_trials(recipe: Recipe, cases: Sequence[Case], folder: Location) -> list[NetworkTrial]:
    """The detector, then the segmenters.

    A checkpoint is named after all that shapes it, so changed data or settings never resume from a stale one.
    """
    common = [recipe.seed, recipe.enhancement, [case.content_hash for case in cases]]

    def trial(name: str, member: int | None, *settings: object) -> NetworkTrial:
        key = hashlib.sha256(repr([*common, *settings]).encode()).hexdigest()[:12]
        return NetworkTrial(name, recipe, member, folder / f"{name}-{key}.pt")

    segmenter = recipe.segmenter
    return [
        trial("detector", None, recipe.detector),
        *(
            trial(f"segmenter-{k}", k, recipe.crop, network, segmenter.loss, segmenter.schedule)
            for k, network in enumerate(segmenter.networks)
        ),
    ]
