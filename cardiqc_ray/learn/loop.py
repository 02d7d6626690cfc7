"""Trains any network. A run that was killed goes on from its last checkpoint."""

import math
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from io import BytesIO
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import StateDict

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.learn.optimisers import adjust, optimisers
from cardiqc_ray.storage.atomic import replacing
from cardiqc_ray.storage.locations import Location

Report = Callable[[dict[str, float]], None]
# Draws a batch, given how far training has come from 0 to 1, and gives its loss.
BatchLoss = Callable[[np.random.Generator, float], Tensor]
_SECONDS_BETWEEN_CHECKPOINTS = 60
_LARGEST_GRADIENT_NORM = 10


class _BestEpoch(TypedDict):
    loss: float
    steps: int
    network: dict[str, Tensor]


class _State(TypedDict):
    """What a checkpoint holds. `steps` counts those that are done."""

    steps: int
    finished: bool
    best: _BestEpoch | None
    network: dict[str, Tensor]
    optimisers: list[StateDict]


@dataclass(frozen=True)
class Objective:
    """What a network is trained on. An epoch draws so many `examples`. Only patience needs a `validation_loss`."""

    loss: BatchLoss
    examples: int
    validation_loss: BatchLoss | None = None


def fit(
    network: nn.Module, objective: Objective, schedule: Schedule, seed: int, checkpoint: Location, report: Report
) -> None:
    """Train `network`. A batch depends only on the seed and the step, so a resumed run sees the same batches."""
    epoch_steps = math.ceil(objective.examples / schedule.batch)
    steps = schedule.epochs * epoch_steps if schedule.epochs else schedule.steps
    steppers, state = (
        optimisers(network, schedule),
        _State(steps=0, finished=False, best=None, network={}, optimisers=[]),
    )
    if checkpoint.exists():
        state = _load(checkpoint)
        network.load_state_dict(state["network"])
        for stepper, saved in zip(steppers, state["optimisers"], strict=True):
            stepper.load_state_dict(saved)
    losses, saved_at = [], time.monotonic()
    while not state["finished"]:
        step = state["steps"]
        rng, progress = np.random.default_rng([seed, step]), (step + 0.5) / steps
        torch.manual_seed(int(rng.integers(2**32)))
        network.train().zero_grad()
        loss = objective.loss(rng, progress)
        if not loss.isfinite():
            raise CardiqcError(f"the loss became {loss.item()} at step {step}. Lower the schedule's rate.")
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT_NORM)
        for stepper in steppers:
            adjust(stepper, progress, step // epoch_steps, schedule)
            stepper.step()
        losses.append(loss.item())
        state |= {"steps": step + 1, "finished": step + 1 == steps}
        if schedule.patience and objective.validation_loss and (state["finished"] or not (step + 1) % epoch_steps):
            held = _validation_loss(network, objective.validation_loss, math.ceil(epoch_steps / 4), seed)
            if not (best := state["best"]) or held < best["loss"]:
                best = state["best"] = _BestEpoch(loss=held, steps=step + 1, network=deepcopy(network.state_dict()))
            state["finished"] |= step + 1 - best["steps"] >= schedule.patience * epoch_steps
        if state["finished"] or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            state |= {"network": network.state_dict(), "optimisers": [stepper.state_dict() for stepper in steppers]}
            with replacing(checkpoint) as draft:
                torch.save(state, draft)
            report({"step": step + 1, "steps": steps, "loss": float(np.mean(losses))})
            losses, saved_at = [], time.monotonic()


@torch.no_grad()
def _validation_loss(network: nn.Module, loss: BatchLoss, batches: int, seed: int) -> float:
    """Return the mean loss, on the same batches every time."""
    network.eval()
    rng = np.random.default_rng(seed)
    return float(np.mean([loss(rng, 1).item() for _ in range(batches)]))


def is_finished(checkpoint: Location) -> bool:
    return checkpoint.exists() and _load(checkpoint)["finished"]


def trained_weights(checkpoint: Location) -> dict[str, Tensor]:
    """Return the last weights, or those of the best epoch where the schedule had patience."""
    state = _load(checkpoint)
    return (state["best"] or state)["network"]


def _load(checkpoint: Location) -> _State:
    return torch.load(BytesIO(checkpoint.read_bytes()), map_location="cpu", weights_only=True)
