"""Fine-tunes a bundle's segmenters, first without a fold of the new patients and then with all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import safetensors.torch
import torch
from torch import Tensor, nn

from cardiqc_ray.cine.bundle import Networks
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.networks import NetworkTrial, Targets
from cardiqc_ray.cine.training.samples import SegmenterBatch
from cardiqc_ray.core.config import Recipe, Schedule
from cardiqc_ray.core.labels import Label
from cardiqc_ray.learn.loop import Report
from cardiqc_ray.learn.trials import Plan, digest
from cardiqc_ray.nets.bundle import sha256
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.systole import ES_BIAS_SUFFIX, SystolicBiases
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.nets.weights import filled, pack
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class FineTuning(NetworkTrial):
    """Fine-tunes one segmenter from the weights `start`. `parent` has its weights from before any adapting."""

    parent: bytes

    def weights(self) -> bytes:
        """Return the trained weights, leaving out the biases for ES if no frame of ES was shown."""
        weights = safetensors.torch.load(super().weights())
        return pack(
            {name: value for name, value in weights.items() if value.any() or not name.endswith(ES_BIAS_SUFFIX)}
        )

    def _new_segmenter(self, runtime: Runtime) -> tuple[ViTUNeT, Targets]:
        assert self.start
        (network, as_drawn), (parent, _) = super()._new_segmenter(runtime), super()._new_segmenter(runtime)
        biases = [_load_with_biases(network, self.start), _load_with_biases(parent, self.parent)]
        runtime.place(parent).eval()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                # A batch holds about three hearts. Its statistics would move the outline from step to step.
                module.register_forward_pre_hook(_keep_statistics)

        def complete_targets(batch: SegmenterBatch) -> tuple[Tensor, Tensor]:
            for network_biases in biases:
                network_biases.systolic = torch.as_tensor(batch.systolic, device=runtime.device)
            shares, merges = as_drawn(batch)
            identity = torch.eye(self.schema.classes).to(merges).expand_as(merges)
            if merges.equal(identity):
                return shares, merges
            with torch.no_grad(), runtime.autocast():
                logits = parent(runtime.images(batch.crops), batch.lengths)
            return with_unlabelled(shares, merges, logits.float()), identity

        return network, complete_targets


def _load_with_biases(network: ViTUNeT, content: bytes) -> SystolicBiases:
    filled(network, content)
    return SystolicBiases(network, safetensors.torch.load(content))


def _keep_statistics(norm: nn.Module, inputs: object) -> None:
    norm.training = False


def with_unlabelled(shares: Tensor, merges: Tensor, logits: Tensor) -> Tensor:
    """Complete a target: classes that its mask can't distinguish share their pixels as the parent's `logits` say.

    So the mask decides all that it shows, and the rest is taught as the parent knew it, and isn't forgotten.
    But where the parent sees a cavity and the mask has none, the ventricle has ended, and its wall goes too.
    """
    believed = logits.log_softmax(1).clamp(min=-50).exp().flatten(2)
    inside = [Label.CAVITY, Label.TRABECULAE]
    seen, drawn = (target[:, inside].sum(1).amax(1) > 0.5 for target in (believed, shares.flatten(2)))
    ended = seen & ~drawn & (merges[:, Label.CAVITY, Label.CAVITY] == 1)
    believed[ended, Label.BACKGROUND] += believed[ended, 1 : Label.RIGHT_VENTRICLE].sum(1)
    believed[ended, Label.COMPACT] *= 1e-6
    together = merges.mT @ merges
    return (believed * (together @ shares.flatten(2)) / (together @ believed)).unflatten(2, shares.shape[2:])


@dataclass(frozen=True)
class AdaptationTrial:
    """The trial that adapts one segmenter. It is scored after the stage `blind`, and is stored after `whole`."""

    blind: FineTuning
    whole: FineTuning

    @property
    def name(self) -> str:
        return self.whole.name

    @property
    def done(self) -> bool:
        return self.blind.done and self.whole.done

    def __call__(self, cases: Sequence[Case], gpu: bool, threads: int, report: Report) -> None:
        def report_stage(stage: int) -> Report:
            """Count the steps of both stages as one run."""
            return lambda now: report(now | {"step": stage * now["steps"] + now["step"], "steps": 2 * now["steps"]})

        if not self.blind.done:
            self.blind(cases, gpu, threads, report_stage(0))
        replace(self.whole, start=self.blind.weights())(cases, gpu, threads, report_stage(1))


def plan_adapting(
    parent: Networks,
    recipe: Recipe,
    schedule: Schedule,
    cases: Sequence[Case],
    folds: Sequence[Sequence[str]],
    folder: Location,
) -> list[list[AdaptationTrial]]:
    """Plan the trials for each of the parent's folds. Those of fold k first leave out the patients in `folds[k]`."""

    def stage(name: str, kind: int, weights: bytes, taught: Sequence[Case], after: str) -> FineTuning:
        key = digest(after, name, recipe.seed, recipe.segmenter.loss, schedule, [case.content_hash for case in taught])
        seed = int(digest(recipe.seed, name, len(taught))[:8], 16)
        plan = Plan.of({case.patient: case.group for case in taught}, seed, schedule, folder / f"{name}-{key}.pt")
        names = frozenset(case.name for case in taught)
        return FineTuning(name, plan, recipe, kind, names, {}, weights, parent.schema, weights)

    def adapting(name: str, kind: int, weights: bytes, held: Sequence[str]) -> AdaptationTrial:
        others = [case for case in cases if case.patient not in held]
        blind = stage(f"{name}-blind", kind, weights, others, sha256(weights))
        return AdaptationTrial(blind, stage(name, kind, weights, cases, blind.checkpoint.name))

    return [
        [adapting(f"segmenter-{fold * len(kinds) + k}", k, weights, held) for k, weights in enumerate(kinds)]
        for fold, (kinds, held) in enumerate(zip(parent.segmenters, folds, strict=True))
    ]
