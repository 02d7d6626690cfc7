"""Computes the terms of a loss. Tensors are (n, class, row, column); a target holds each class's share of a pixel."""

import torch
from torch import Tensor

_EPSILON = 1e-7


def cross_entropy(probabilities: Tensor, target: Tensor) -> Tensor:
    return -(target * (probabilities + _EPSILON).log()).sum(1).mean()


def dice(probabilities: Tensor, target: Tensor) -> Tensor:
    """Return 1 − soft Dice of the foreground classes, over the whole batch so that empty slices count."""
    overlap = (probabilities * target).sum((0, 2, 3))[1:]
    total = (probabilities.square() + target.square()).sum((0, 2, 3))[1:]
    return 1 - ((2 * overlap + 1) / (total + 1)).mean()


def lovasz(probabilities: Tensor, target: Tensor) -> Tensor:
    """Return the Lovász-Softmax loss: the errors, largest first, each weighted by what it adds to 1 − IoU."""
    truth, terms = target.argmax(1).flatten(), []
    for label in truth.unique():
        member = (truth == label).float()
        errors, order = (member - probabilities[:, label].flatten()).abs().sort(descending=True)
        member = member[order]
        jaccard = 1 - (member.sum() - member.cumsum(0)) / (member.sum() + (1 - member).cumsum(0))
        terms.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
    return torch.stack(terms).mean()


def binary_cross_entropy(probabilities: Tensor, target: Tensor) -> Tensor:
    """Score each class against the rest, weighted by the share of the batch that it doesn't cover."""
    terms = (
        target * (probabilities + _EPSILON).log() + (1 - target) * ((1 - probabilities).clamp_min(0) + _EPSILON).log()
    )
    weights = 1 - target.mean((0, 2, 3))
    return -(weights * terms.mean((0, 2, 3))).sum() / weights.sum()
