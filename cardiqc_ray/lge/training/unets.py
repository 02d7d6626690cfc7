"""Training one locator or segmenter: an independent trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.learn.loop import BatchLoss, Report
from cardiqc_ray.learn.losses import cross_entropy, dice
from cardiqc_ray.learn.split import Split, shuffled_evenly
from cardiqc_ray.learn.trials import Plan, TrainingTrial, digest
from cardiqc_ray.lge.config import InfarctRecipe, InfarctSegmenter, Locator
from cardiqc_ray.lge.nets.unets import build_unet
from cardiqc_ray.lge.tissues import LOCATED, TISSUES, Tissue
from cardiqc_ray.lge.training.cases import LgeCase, diagnoses
from cardiqc_ray.lge.training.from_cine import FromCine
from cardiqc_ray.lge.training.samples import SliceSampler
from cardiqc_ray.nets.bundle import sha256
from cardiqc_ray.nets.weights import start_from
from cardiqc_ray.storage.locations import Location

_AFTER_TRAINING = {"views", "ventricle_above", "infarct_above", "infarct_above_in_magnitude"}


def locator_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy, and Dice of the ventricles. Within the left one, a further term is for cine or not."""
    probabilities, target = logits.float().contiguous().softmax(1), target.contiguous()
    if logits.shape[1] < LOCATED.classes:
        return cross_entropy(probabilities, target) + dice(probabilities, target)
    found, drawn = (
        torch.stack(
            [own[:, 0], *(LOCATED.probability(name, own, 1) for name in ("left_ventricle", "right_ventricle"))], 1
        )
        for own in (probabilities, target)
    )
    kinds = list(LOCATED.regions["left_ventricle"])
    kind = cross_entropy(logits[:, kinds].float().softmax(1), target[:, kinds]) / (drawn[:, 1].mean() + 1e-3)
    return cross_entropy(found, drawn) + dice(found, drawn) + kind / 2


def tissue_loss(logits: Tensor, target: Tensor, config: InfarctSegmenter) -> Tensor:
    """Cross-entropy by the classes' weights, and Dice of the nested regions that are scored."""
    probabilities, target = logits.float().contiguous().softmax(1), target.contiguous()

    def nested(classes: Tensor) -> Tensor:
        regions = [TISSUES.probability(name, classes, 1) for name in ("cavity", "no_reflow", "infarct", "wall")]
        return torch.stack([classes[:, Tissue.BACKGROUND], *regions], 1)

    weighted = target * target.new_tensor(config.class_weights)[:, None, None]
    entropy = cross_entropy(probabilities, weighted) / weighted.sum(1).mean()
    return entropy + config.dice * dice(nested(probabilities), nested(target))


@dataclass(frozen=True)
class UNetTrial(TrainingTrial):
    """Starts from the weights of `start`, or of that trial once it is done. All learn from `cines` and phantoms too."""

    recipe: InfarctRecipe
    config: Locator | InfarctSegmenter
    cines: list[str]
    start: "UNetTrial | bytes | None"

    def __call__(self, cases: Mapping[str, LgeCase], gpu: bool, threads: int, report: Report) -> None:
        runtime, config = self.start_on(gpu, threads), self.config
        network = build_unet(config)
        if self.start:
            start_from(network, self.start.weights() if isinstance(self.start, UNetTrial) else self.start)
        runtime.place(network)

        def loss_on(keys: Sequence[str]) -> tuple[BatchLoss, int]:
            keys = [*keys, *self.cines] if keys == self.plan.training else keys
            samples = SliceSampler([cases[key] for key in keys], self.recipe, isinstance(config, Locator))

            def loss(rng: np.random.Generator, progress: float) -> Tensor:
                batch = samples.draw(config.schedule.batch, rng)
                images, shares = (
                    torch.as_tensor(part, device=runtime.device).float().movedim(3, 1)
                    for part in (batch.images, batch.shares)
                )
                with runtime.autocast():
                    logits = network(images, batch.lengths)
                return (
                    locator_loss(logits, shares) if isinstance(config, Locator) else tissue_loss(logits, shares, config)
                )

            return loss, len(samples)

        self.train(network, loss_on, report)


def plan_for(
    name: str, seed: int, exams: Sequence[LgeCase], schedule: Schedule, shaped_by: object, folder: Location
) -> Plan:
    seed, groups = int(digest(seed, name)[:8], 16), diagnoses(exams)
    return Plan.of(
        groups, seed, schedule, folder / f"{name}-{digest(seed, shuffled_evenly(groups, seed), shaped_by)}.pt"
    )


def plan_unets(
    recipe: InfarctRecipe, cases: Mapping[str, LgeCase], split: Split, cine: FromCine, folder: Location
) -> tuple[list[UNetTrial], list[UNetTrial]]:
    """The trials on those `cases` that are no patients of the split, and then a segmenter and a locator a fold."""
    cines, first, folds = sorted(cases.keys() - {*split.development, *split.test}), [], []
    for kind, config in (("segmenter", recipe.segmenter), ("locator", recipe.locator)):
        if config is None:
            continue
        start: UNetTrial | bytes | None = None
        if isinstance(config, InfarctSegmenter) and config.from_cine:
            start = cine.first_weights(len(config.network.widths))
        shaped_by = [
            config.model_dump(exclude=_AFTER_TRAINING),
            recipe.locator is None,
            cines,
        ]
        shaped_by.append(sha256(cine.weights))
        if cines and config.cine_steps:
            schedule = config.schedule.model_copy(update={"steps": config.cine_steps, "epochs": None, "patience": None})
            plan = plan_for(f"{kind}-cine", recipe.seed, [cases[key] for key in cines], schedule, shaped_by, folder)
            first.append(start := UNetTrial(f"{kind} on cines", plan, recipe, config, [], start))
        for fold in range(len(split.folds)):
            own = [cases[key] for key in split.without(fold)]
            plan = plan_for(f"{kind}-{fold}", recipe.seed, own, config.schedule, shaped_by, folder)
            folds.append(UNetTrial(f"{kind}-{fold}", plan, recipe, config, cines, start))
    return first, folds
