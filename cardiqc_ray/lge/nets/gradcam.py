"""Computes Grad-CAM (Selvaraju et al. 2017)."""

import torch
from torch import Tensor

from cardiqc_ray.core.types import Array


def grad_cam(scores: Tensor, features: Tensor) -> Array:
    """Sum feature maps (n, channel, row, column), weighted by the mean gradients of their image's score, from 0 up."""
    (gradients,) = torch.autograd.grad(scores.sum(), features)
    weights = gradients.float().mean((2, 3), keepdim=True)
    return (weights * features.detach().float()).sum(1).relu().cpu().numpy()
