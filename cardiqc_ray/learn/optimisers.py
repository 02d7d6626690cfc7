"""Builds the optimisers, and sets their learning rate for each step."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer, RAdam

from cardiqc_ray.core.config import Schedule
from cardiqc_ray.nets.runtime import has_bf16

_ROWS_PADDED_TO = 128


class Muon(Optimizer):
    """An optimiser with momentum whose step is made nearly orthogonal, and as large as AdamW's (Jordan et al. 2024).

    PyTorch's own refuses convolution kernels and computes in bf16, which older processors emulate slowly.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels, rate = group["params"], group["lr"]
            for weights in kernels:
                if "momentum" not in self.state[weights]:
                    self.state[weights]["momentum"] = torch.zeros_like(weights)
            gradients = [weights.grad for weights in kernels]
            momenta = [self.state[weights]["momentum"] for weights in kernels]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            matrices = [update.flatten(1) for update in torch._foreach_lerp(gradients, momenta, group["momentum"])]
            directions = orthogonal_together(matrices) if kernels[0].is_cuda else map(orthogonal, matrices)
            torch._foreach_mul_(kernels, 1 - rate * group["weight_decay"])
            for weights, direction in zip(kernels, directions, strict=True):
                weights.add_(direction.reshape(weights.shape), alpha=-rate * 0.2 * max(direction.shape) ** 0.5)


def orthogonal(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 by Newton–Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    return _newton_schulz(matrix / (matrix.norm() + 1e-7), torch.addmm)


def orthogonal_together(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Do `orthogonal` to many matrices in a few batches, because a GPU spends longer starting each than doing it.

    The matrices of a batch are padded with zeros to one shape, which changes no result.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    places_by_rows = defaultdict[int, list[int]](list)
    for place, matrix in enumerate(wide):
        places_by_rows[math.ceil(len(matrix) / _ROWS_PADDED_TO) * _ROWS_PADDED_TO].append(place)
    for rows, places in places_by_rows.items():
        batch = wide[0].new_zeros(len(places), rows, max(wide[place].shape[1] for place in places))
        corners = [batch[k, : len(wide[place]), : wide[place].shape[1]] for k, place in enumerate(places)]
        torch._foreach_copy_(corners, [wide[place] for place in places])
        scaled = batch / (batch.norm(dim=(1, 2), keepdim=True) + 1e-7)
        batch.copy_(_newton_schulz(scaled.bfloat16() if batch.is_cuda and has_bf16("cuda") else scaled, torch.baddbmm))
        for place, corner in zip(places, corners, strict=True):
            wide[place] = corner
    return [done if done.shape == given.shape else done.T for done, given in zip(wide, matrices, strict=True)]


def _newton_schulz(matrix: Tensor, add_product: Callable[..., Tensor]) -> Tensor:
    for _ in range(4):
        gram = matrix @ matrix.mT
        matrix = add_product(matrix, add_product(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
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
    if kind is AdamW and next(network.parameters()).is_cuda:
        return [*chosen, AdamW(groups, schedule.rate, (schedule.momentum, 0.999), fused=True)]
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
