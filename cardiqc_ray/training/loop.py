"""The training loop that every network shares. Killed, it goes on from its last checkpoint."""

import time
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.io.atomic import replacing
from cardiqc_ray.io.locations import Location
from cardiqc_ray.training.optimisers import optimisers, rate_at

Report = Callable[[dict[str, float]], None]
_SECONDS_BETWEEN_CHECKPOINTS = 60


def fit(
    network: nn.Module,
    batch_loss: Callable[[np.random.Generator], Tensor],
    schedule: Schedule,
    seed: int,
    checkpoint: Location,
    report: Report,
) -> None:
    """Each step's batch depends only on the seed and the step, so a resumed run sees the same batches."""
    steppers, done = optimisers(network, schedule), 0
    if checkpoint.exists():
        state = _load(checkpoint)
        network.load_state_dict(state["network"])
        for stepper, saved in zip(steppers, state["optimisers"], strict=True):
            stepper.load_state_dict(saved)
        done = state["steps"]
    network.train()
    losses, saved_at = [], time.monotonic()
    for step in range(done, schedule.steps):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**32)))
        network.zero_grad()
        loss = batch_loss(rng)
        if not loss.isfinite():
            raise CardiqcError(f"the loss became {loss.item()} at step {step}. Lower the schedule's rate.")
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10)
        for stepper in steppers:
            for group in stepper.param_groups:
                group["lr"] = rate_at(step, schedule)
            stepper.step()
        losses.append(loss.item())
        if step + 1 == schedule.steps or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            states = [stepper.state_dict() for stepper in steppers]
            with replacing(checkpoint) as draft:
                torch.save({"network": network.state_dict(), "optimisers": states, "steps": step + 1}, draft)
            report({"step": step + 1, "steps": schedule.steps, "loss": float(np.mean(losses))})
            losses, saved_at = [], time.monotonic()


def trained_weights(checkpoint: Location) -> dict[str, Tensor]:
    return _load(checkpoint)["network"]


def _load(checkpoint: Location) -> dict[str, Any]:
    return torch.load(BytesIO(checkpoint.read_bytes()), map_location="cpu", weights_only=True)
