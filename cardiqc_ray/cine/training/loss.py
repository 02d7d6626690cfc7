"""Computes the cine segmenter's loss, for masks that may label only some structures."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.config import Loss
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.losses import binary_cross_entropy, cross_entropy, dice, lovasz


def merging(labelled: Collection[Label], classes: int) -> Array:
    """Return the matrix that turns a network's classes into those that such a mask tells apart.

    A structure that isn't labelled counts as background, and trabeculae as cavity. So the network loses nothing by
    finding one, and learns nothing false.
    """
    matrix = np.zeros((classes, classes), np.float32)
    for label in list(Label)[:classes]:
        inside = label == Label.TRABECULAE and Label.CAVITY in labelled
        matrix[label if label in labelled else Label.CAVITY if inside else Label.BACKGROUND, label] = 1
    return matrix


def segmentation_loss(logits: Tensor, target: Tensor, config: Loss, merges: Tensor | None = None) -> Tensor:
    """Return a batch's loss. `merges` has a `merging` for each crop. Without it, every structure is labelled."""
    probabilities, classes = logits.contiguous().float().softmax(1), logits.shape[1]
    merges = torch.eye(classes).to(probabilities) if merges is None else merges
    outline = torch.from_numpy(np.delete(merging(set(Label) - {Label.TRABECULAE}, classes), Label.TRABECULAE, 0))
    terms = (
        (config.cross_entropy, cross_entropy),
        (config.dice, dice),
        (config.lovasz, lovasz),
        (config.binary_cross_entropy, binary_cross_entropy),
    )

    def under(matrices: Tensor) -> Tensor:
        predicted, drawn = ((matrices @ x.flatten(2)).unflatten(2, x.shape[2:]) for x in (probabilities, target))
        return torch.stack([weight * term(predicted, drawn) for weight, term in terms if weight]).sum()

    return torch.lerp(under(merges), under(outline.to(merges) @ merges), config.outline_share)
