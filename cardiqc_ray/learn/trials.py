"""Describes the training of one network as a trial: whom it learns from, and where it keeps its checkpoint."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.learn.loop import BatchLoss, Objective, Report, fit, is_finished, trained_weights
from cardiqc_ray.learn.split import shuffled_evenly
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.weights import pack
from cardiqc_ray.storage.locations import Location

# A schedule with patience sets aside this share of its patients, so the fold that scores it can't stop it.
_VALIDATION_SHARE = 1 / 8


@dataclass(frozen=True)
class Plan:
    """How one network is to be trained. `training` and `validation` list patients."""

    seed: int
    training: list[str]
    validation: list[str]
    schedule: Schedule
    checkpoint: Location

    @classmethod
    def of(cls, groups: Mapping[str, str | None], seed: int, schedule: Schedule, checkpoint: Location) -> Self:
        """Plan for the patients in `groups`. Name the checkpoint after all that shapes it, so no stale one resumes."""
        patients = shuffled_evenly(groups, seed)
        held = max(1, round(_VALIDATION_SHARE * len(patients))) if schedule.patience and patients[1:] else 0
        return cls(seed, patients[held:], patients[:held], schedule, checkpoint)


@dataclass(frozen=True)
class TrainingTrial:
    """A trial that trains one network. A subclass's `__call__` calls `start_on`, builds it, and calls `train`."""

    name: str
    plan: Plan

    @property
    def checkpoint(self) -> Location:
        return self.plan.checkpoint

    @property
    def done(self) -> bool:
        return is_finished(self.checkpoint)

    def weights(self) -> bytes:
        return pack(trained_weights(self.checkpoint))

    def start_on(self, gpu: bool, threads: int) -> Runtime:
        use_threads(threads)
        torch.manual_seed(self.plan.seed)
        return Runtime.choose(gpu)

    def train(self, network: nn.Module, loss_on: Callable[[list[str]], tuple[BatchLoss, int]], report: Report) -> None:
        """Train `network` by the plan. `loss_on` gives the loss on some patients, and how many examples they have."""
        plan = self.plan
        objective = Objective(*loss_on(plan.training), loss_on(plan.validation)[0] if plan.validation else None)
        fit(network, objective, plan.schedule, plan.seed, plan.checkpoint, report)


def digest(*parts: object) -> str:
    """Return a short hash of the parts, for a file's name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
