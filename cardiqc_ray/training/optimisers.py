"""Optimisers and the learning rate's course."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer, RAdam

from cardiqc_ray.core.config import Schedule


class Muon(Optimizer):
    """Momentum whose step is made nearly orthogonal, and as large as AdamW's (Jordan et al. 2024).

    PyTorch's own refuses convolution kernels and computes in bf16, which older processors emulate slowly.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 0.1)
                direction = _orthogonal(weights.grad.lerp(momentum, 0.9).flatten(1))
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.add_(direction.reshape(weights.shape), alpha=-group["lr"] * 0.2 * max(direction.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton–Schulz steps that push every singular value towards 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def optimisers(network: nn.Module, schedule: Schedule) -> list[Optimizer]:
    """Biases and norms don't decay. Muon takes only the matrices that are wide both ways."""
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    chosen: list[Optimizer] = []
    if schedule.optimiser == "muon":
        wide = [weights for weights in trained if weights.ndim > 1 and min(weights.shape[:2]) >= 8]
        trained = [weights for weights in trained if not any(weights is other for other in wide)]
        if wide:
            chosen.append(Muon(wide, schedule.rate, schedule.weight_decay))
    groups = [
        {"params": [weights for weights in trained if weights.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [weights for weights in trained if weights.ndim <= 1], "weight_decay": 0},
    ]
    return [*chosen, (RAdam if schedule.optimiser == "radam" else AdamW)(groups, schedule.rate)]


def rate_at(step: int, schedule: Schedule) -> float:
    """Up over the first 3% of the steps, level, and down to nothing over the last 70%."""
    progress = (step + 0.5) / schedule.steps
    return schedule.rate * min(progress / 0.03, 1, (1 - progress) / 0.7)
