"""Going on with the training of a bundle's segmenters, first without a fold of the new patients and then with all."""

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
from cardiqc_ray.nets.systole import AT_ES, SystolicBiases
from cardiqc_ray.nets.vitunet import ViTUNeT
from cardiqc_ray.nets.weights import filled, pack
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class Stage(NetworkTrial):
    """A segmenter that learns on from the weights `start`. `parent` has those that it had before any adapting."""

    parent: bytes

    def weights(self) -> bytes:
        """Without the biases of an ES that it was never shown."""
        weights = safetensors.torch.load(super().weights())
        return pack({name: value for name, value in weights.items() if value.any() or not name.endswith(AT_ES)})

    def _new_segmenter(self, runtime: Runtime) -> tuple[ViTUNeT, Targets]:
        assert self.start
        (network, as_drawn), (parent, _) = super()._new_segmenter(runtime), super()._new_segmenter(runtime)
        biases = [_holding(network, self.start), _holding(parent, self.parent)]
        runtime.place(parent).eval()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                # A batch holds about three hearts. Its statistics would move the outline from step to step.
                module.register_forward_pre_hook(_keep_statistics)

        def completed(batch: SegmenterBatch) -> tuple[Tensor, Tensor]:
            for own in biases:
                own.systolic = torch.as_tensor(batch.systolic, device=runtime.device)
            shares, merges = as_drawn(batch)
            apart = torch.eye(self.schema.classes).to(merges).expand_as(merges)
            if merges.equal(apart):
                return shares, merges
            with torch.no_grad(), runtime.autocast():
                logits = parent(runtime.images(batch.crops), batch.lengths)
            return with_unlabelled(shares, merges, logits.float()), apart

        return network, completed


def _holding(network: ViTUNeT, content: bytes) -> SystolicBiases:
    filled(network, content)
    return SystolicBiases(network, safetensors.torch.load(content))


def _keep_statistics(norm: nn.Module, inputs: object) -> None:
    norm.training = False


def with_unlabelled(shares: Tensor, merges: Tensor, logits: Tensor) -> Tensor:
    """The target in which the classes that a mask can't tell apart share its pixels as `logits` would have them.

    So the mask decides all that it shows, and the rest is taught as the parent knew it, and isn't forgotten.
    But where the parent sees a cavity and the mask has none, the ventricle has ended, and its wall goes too.
    """
    believed = logits.log_softmax(1).clamp(min=-50).exp().flatten(2)
    inside = [Label.CAVITY, Label.TRABECULAE]
    seen, drawn = (own[:, inside].sum(1).amax(1) > 0.5 for own in (believed, shares.flatten(2)))
    ended = seen & ~drawn & (merges[:, Label.CAVITY, Label.CAVITY] == 1)
    believed[ended, Label.BACKGROUND] += believed[ended, 1 : Label.RIGHT_VENTRICLE].sum(1)
    believed[ended, Label.COMPACT] *= 1e-6
    together = merges.mT @ merges
    return (believed * (together @ shares.flatten(2)) / (together @ believed)).unflatten(2, shares.shape[2:])


@dataclass(frozen=True)
class Adapting:
    """One trial. The network is scored as `blind` leaves it, and goes into the bundle as `whole` does."""

    blind: Stage
    whole: Stage

    @property
    def name(self) -> str:
        return self.whole.name

    @property
    def done(self) -> bool:
        return self.blind.done and self.whole.done

    def __call__(self, cases: Sequence[Case], gpu: bool, threads: int, report: Report) -> None:
        def of_both(earlier: int) -> Report:
            return lambda own: report(own | {"step": earlier * own["steps"] + own["step"], "steps": 2 * own["steps"]})

        if not self.blind.done:
            self.blind(cases, gpu, threads, of_both(0))
        replace(self.whole, start=self.blind.weights())(cases, gpu, threads, of_both(1))


def plan_adapting(
    parent: Networks,
    recipe: Recipe,
    schedule: Schedule,
    cases: Sequence[Case],
    folds: Sequence[Sequence[str]],
    folder: Location,
) -> list[list[Adapting]]:
    """A list for each of the parent's folds, whose networks first leave out the patients of the same one of `folds`."""

    def stage(name: str, kind: int, weights: bytes, own: Sequence[Case], after: str) -> Stage:
        key = digest(after, name, recipe.seed, recipe.segmenter.loss, schedule, [case.content_hash for case in own])
        seed = int(digest(recipe.seed, name, len(own))[:8], 16)
        plan = Plan.of({case.patient: case.group for case in own}, seed, schedule, folder / f"{name}-{key}.pt")
        names = frozenset(case.name for case in own)
        return Stage(name, plan, recipe, kind, names, {}, weights, parent.schema, weights)

    def adapting(name: str, kind: int, weights: bytes, held: Sequence[str]) -> Adapting:
        others = [case for case in cases if case.patient not in held]
        blind = stage(f"{name}-blind", kind, weights, others, sha256(weights))
        return Adapting(blind, stage(name, kind, weights, cases, blind.checkpoint.name))

    return [
        [adapting(f"segmenter-{fold * len(own) + k}", k, weights, held) for k, weights in enumerate(own)]
        for fold, (own, held) in enumerate(zip(parent.segmenters, folds, strict=True))
    ]
