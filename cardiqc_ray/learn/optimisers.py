"""Builds the optimisers, and sets their learning rate for each step."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer, RAdam

from cardiqc_ray.core.config import Schedule


class Muon(Optimizer):
    """An optimiser with momentum whose step is made nearly orthogonal, and as large as AdamW's (Jordan et al. 2024).

    PyTorch's own refuses convolution kernels and computes in bf16, which older processors emulate slowly.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 1 - group["momentum"])
                direction = _orthogonal(weights.grad.lerp(momentum, group["momentum"]).flatten(1))
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.add_(direction.reshape(weights.shape), alpha=-group["lr"] * 0.2 * max(direction.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 by Newton–Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def optimisers(network: nn.Module, schedule: Schedule) -> list[Optimizer]:
    """Return the optimisers that share the network's parameters.

    Biases and norms don't decay, and Muon takes only the matrices that are wide both ways.
    A parameter with a `rate_factor` learns so many times as fast.
    """
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    fast = [weights for weights in trained if hasattr(weights, "rate_factor")]
    trained = [weights for weights in trained if not hasattr(weights, "rate_factor")]
    chosen: list[Optimizer] = []
    if schedule.optimiser == "muon":
        wide = [weights for weights in trained if weights.ndim > 1 and min(weights.shape[:2]) >= 8]
        trained = [weights for weights in trained if not any(weights is other for other in wide)]
        if wide:
            chosen.append(Muon(wide, schedule.rate, schedule.momentum, schedule.weight_decay))
    groups = [
        {"params": [weights for weights in trained if weights.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [weights for weights in trained if weights.ndim <= 1], "weight_decay": 0, "biases": True},
        *({"params": [weights], "weight_decay": 0, "factor": vars(weights)["rate_factor"]} for weights in fast),
    ]
    if schedule.optimiser == "sgd":
        return [SGD(groups, schedule.rate, schedule.momentum)]
    kind = {"radam": RAdam, "adam": Adam}.get(schedule.optimiser, AdamW)
    return [*chosen, kind(groups, schedule.rate, (schedule.momentum, 0.999))]


def rate_at(progress: float, epoch: int, schedule: Schedule) -> float:
    """Return the learning rate as it is without warm-up. `progress` runs from 0 to 1."""
    left = min(1, (1 - progress) / schedule.decay) if schedule.decay else 1
    tenths = epoch // schedule.tenth_every_epochs if schedule.tenth_every_epochs else 0
    return schedule.rate * (schedule.final + (1 - schedule.final) * left) / 10**tenths


def adjust(optimiser: Optimizer, progress: float, epoch: int, schedule: Schedule) -> None:
    """Set the optimiser's rate and momentum for this point of the schedule."""
    warm = min(1, progress / schedule.warm_up) if schedule.warm_up else 1
    cold = schedule.momentum if schedule.warm_up_momentum is None else schedule.warm_up_momentum
    momentum = cold + warm * (schedule.momentum - cold)
    for group in optimiser.param_groups:
        start = schedule.warm_up_bias_rate if group.get("biases") else 0
        group["lr"] = (start + warm * (rate_at(progress, epoch, schedule) - start)) * group.get("factor", 1)
        group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})
