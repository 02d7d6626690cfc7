"""Plans and runs the trials that each train one locator or one segmenter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.core.labels import LabelSchema
from cardiqc_ray.learn.loop import BatchLoss, Report
from cardiqc_ray.learn.losses import cross_entropy, dice
from cardiqc_ray.learn.split import Split, shuffled_evenly
from cardiqc_ray.learn.trials import Plan, TrainingTrial, digest
from cardiqc_ray.lge.config import InfarctRecipe, InfarctSegmenter, Locator
from cardiqc_ray.lge.nets.unets import build_unet
from cardiqc_ray.lge.tissues import LOCATED, TISSUES
from cardiqc_ray.lge.training.cases import LgeCase, diagnoses
from cardiqc_ray.lge.training.from_cine import FromCine
from cardiqc_ray.lge.training.samples import SliceSampler
from cardiqc_ray.nets.bundle import sha256
from cardiqc_ray.nets.weights import start_from
from cardiqc_ray.storage.locations import Location

# These settings act only in prediction, so a change of them keeps a checkpoint valid.
_PREDICTION_SETTINGS = {"views", "ventricle_above", "infarct_above", "infarct_above_in_magnitude"}


def locator_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Add cross-entropy and Dice of the ventricles, and a term for telling the left one's contrast from a cine's."""
    probabilities, target = logits.float().contiguous().softmax(1), target.contiguous()
    if logits.shape[1] < LOCATED.classes:
        return cross_entropy(probabilities, target) + dice(probabilities, target)
    ventricles = "left_ventricle", "right_ventricle"
    found, drawn = _as_regions(probabilities, LOCATED, ventricles), _as_regions(target, LOCATED, ventricles)
    late_or_cine = list(LOCATED.regions["left_ventricle"])
    contrast_loss = cross_entropy(logits[:, late_or_cine].float().softmax(1), target[:, late_or_cine])
    return cross_entropy(found, drawn) + dice(found, drawn) + contrast_loss / (drawn[:, 1].mean() + 1e-3) / 2


def tissue_loss(logits: Tensor, target: Tensor, config: InfarctSegmenter) -> Tensor:
    """Add cross-entropy, weighted by class, and the Dice of the nested regions that are scored."""
    probabilities, target = logits.float().contiguous().softmax(1), target.contiguous()
    weighted = target * target.new_tensor(config.class_weights)[:, None, None]
    entropy = cross_entropy(probabilities, weighted) / weighted.sum(1).mean()
    regions = "cavity", "no_reflow", "infarct", "wall"
    found, drawn = _as_regions(probabilities, TISSUES, regions), _as_regions(target, TISSUES, regions)
    return entropy + config.dice * dice(found, drawn)


def _as_regions(classes: Tensor, schema: LabelSchema, regions: Sequence[str]) -> Tensor:
    """Turn the probabilities of classes into those of the background and of each region, along axis 1."""
    return torch.stack([classes[:, 0], *(schema.probability(region, classes, 1) for region in regions)], 1)


@dataclass(frozen=True)
class UNetTrial(TrainingTrial):
    """Trains one U-Net on its plan's patients and on `cines`, which are the keys of the cines and the phantoms.

    It begins from the weights in `start`, or from the result of that trial.
    """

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
                if isinstance(config, Locator):
                    return locator_loss(logits, shares)
                return tissue_loss(logits, shares, config)

            return loss, len(samples)

        self.train(network, loss_on, report)


def plan_for(
    name: str, seed: int, exams: Sequence[LgeCase], schedule: Schedule, inputs: object, folder: Location
) -> Plan:
    """Plan a trial. Its checkpoint is named by a hash of `inputs`, so other data or settings never resume from it."""
    seed, groups = int(digest(seed, name)[:8], 16), diagnoses(exams)
    checkpoint = folder / f"{name}-{digest(seed, shuffled_evenly(groups, seed), inputs)}.pt"
    return Plan.of(groups, seed, schedule, checkpoint)


def plan_unets(
    recipe: InfarctRecipe, cases: Mapping[str, LgeCase], split: Split, cine: FromCine, folder: Location
) -> tuple[list[UNetTrial], list[UNetTrial]]:
    """Return the trials that learn from cines alone, and those that then train each fold's segmenter and locator.

    Every case that isn't a patient of the split counts as a cine.
    """
    cines = sorted(cases.keys() - {*split.development, *split.test})
    on_cines, in_folds = list[UNetTrial](), list[UNetTrial]()
    for kind, config in (("segmenter", recipe.segmenter), ("locator", recipe.locator)):
        if config is None:
            continue
        start: UNetTrial | bytes | None = None
        if isinstance(config, InfarctSegmenter) and config.from_cine:
            start = cine.first_weights(len(config.network.widths))
        inputs = [config.model_dump(exclude=_PREDICTION_SETTINGS), recipe.locator is None, cines, sha256(cine.weights)]
        if cines and config.cine_steps:
            schedule = config.schedule.model_copy(update={"steps": config.cine_steps, "epochs": None, "patience": None})
            plan = plan_for(f"{kind}-cine", recipe.seed, [cases[key] for key in cines], schedule, inputs, folder)
            start = UNetTrial(f"{kind} on cines", plan, recipe, config, [], start)
            on_cines.append(start)
        for fold in range(len(split.folds)):
            training = [cases[key] for key in split.without(fold)]
            plan = plan_for(f"{kind}-{fold}", recipe.seed, training, config.schedule, inputs, folder)
            in_folds.append(UNetTrial(f"{kind}-{fold}", plan, recipe, config, cines, start))
    return on_cines, in_folds
