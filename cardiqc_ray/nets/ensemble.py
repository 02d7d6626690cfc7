"""A `Segmenter` that is the mean of several networks and views."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cardiqc_ray.core.labels import LEFT_VENTRICLE, LabelSchema
from cardiqc_ray.core.types import Array, EnsembleOutput
from cardiqc_ray.methods.orientation import VIEWS, Orientation
from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.runtime import Runtime


def _fold_norms(network: nn.Module) -> nn.Module:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()  # type: ignore[type-var]
    return network


class Ensemble:
    """Shows each crop to the networks of every fold. Their mean is the mask, and their disagreement a warning.

    The gate learns from one fold at a time, so agreement counts only such pairs of masks as one fold has too:
    those of unlike networks or, where a fold has one network, of that network's views.
    With `pooled`, as in bundles of format 1, it is instead between the views of the networks' mean.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[nn.Module]],
        views: int,
        runtime: Runtime,
        pooled: bool = False,
        schema: LabelSchema = LEFT_VENTRICLE,
    ) -> None:
        networks = [runtime.for_inference(_fold_norms(network.eval())) for fold in folds for network in fold]
        kinds, self._schema, self._int8 = len(folds[0]), schema, runtime.int8
        self._regions = [name for name in ("wall", "cavity", "right_ventricle") if name in schema]
        self._sees_stacks = any(getattr(network, "context", None) for network in networks)
        views = max(views, 2) if kinds == 1 or pooled else views
        # A voter is the passes whose mean makes one mask. With one view each, networks take turns through the eight.
        if pooled:
            self._voters = [[partial(_probabilities, network, view) for network in networks] for view in VIEWS[:views]]
            compared = np.ones((views, views), bool)
        else:
            self._voters = [
                [partial(_probabilities, network, view)]
                for member, network in enumerate(networks)
                for view in (VIEWS[:views] if views > 1 else [VIEWS[member % len(VIEWS)]])
            ]
            member = np.repeat(np.arange(len(networks)), views)
            compared = member[:, None] == member if kinds == 1 else member[:, None] % kinds != member % kinds
        self._compared = np.nonzero(np.triu(compared, 1))
        self._poll, self._glance = Batches(self._votes, runtime), Batches(self._first_vote, runtime)

    def segment(self, stacks: Sequence[Array]) -> list[list[EnsembleOutput]]:
        if not stacks:
            return []
        (means, shared), (one, other) = self._through(self._poll, stacks), self._compared
        total = (shared[..., one, one] + shared[..., other, other]).astype(float)
        dice = np.where(total, 2 * shared[..., one, other] / np.maximum(total, 1), 1).mean(2)
        outputs = map(EnsembleOutput, means, dice[:, :2].min(1).tolist(), dice[:, 2:].min(1, initial=1).tolist())
        return [list(islice(outputs, len(stack))) for stack in stacks]

    def glance(self, stacks: Sequence[Array]) -> tuple[Array, Array]:
        areas, hearts = self._through(self._glance, stacks)
        return areas.reshape(len(stacks), -1), hearts.reshape(len(stacks), -1, *hearts.shape[1:])

    def _through(self, batches: Batches, stacks: Sequence[Array]) -> list[Array]:
        if self._int8 and stacks[1:]:  # It is scaled by the batch, so a stack would depend on the others.
            return list(map(np.concatenate, zip(*(self._through(batches, [own]) for own in stacks), strict=True)))
        return batches(np.concatenate(stacks), list(map(len, stacks)) if self._sees_stacks else None)

    def _first_vote(self, crops: Tensor, *lengths: list[int]) -> list[Tensor]:
        """By one network in one view: the cavity's area, and which pixels aren't background."""
        own = self._voters[0][0](_z_score(crops), *lengths)
        return [self._schema.probability("cavity", own, 1).sum((1, 2)), own[:, 0] < 0.5]

    def _votes(self, crops: Tensor, *lengths: list[int]) -> list[Tensor]:
        """The mean (n, row, column, label), and for each region the pixels that each two voters' masks share."""
        scored = _z_score(crops)
        total = crops.new_zeros(len(crops), self._schema.classes, *crops.shape[2:])
        masks = crops.new_empty(len(crops), len(self._regions), len(self._voters), *crops.shape[2:])
        for number, passes in enumerate(self._voters):
            own, *more = (one(scored, *lengths) for one in passes)
            own = sum(more, own) / len(passes) if more else own
            total += own
            for k, region in enumerate(self._regions):
                torch.gt(self._schema.probability(region, own, 1), 0.5, out=masks[:, k, number])
        with torch.autocast(crops.device.type, enabled=False):  # Half precision can't count pixels.
            shared = masks.flatten(3) @ masks.flatten(3).mT
        return [torch.stack((total / len(self._voters)).unbind(1), -1), shared]


def _z_score(crops: Tensor) -> Tensor:
    """As `methods.crop.z_score`, on the device."""
    centred = crops - crops.mean((2, 3), keepdim=True)
    return centred / centred.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1)


def _probabilities(network: nn.Module, view: Orientation, scored: Tensor, *lengths: list[int]) -> Tensor:
    """(n, label, row, column), as the crops lie."""
    flipped = [axis for axis, flip in ((2, view.flip_rows), (3, view.flip_columns)) if flip]
    shown = scored.flip(flipped)
    logits = network(shown.mT.contiguous() if view.swap else shown, *lengths).float()
    probabilities = (logits.mT if view.swap else logits).contiguous().softmax(1)
    return probabilities.flip(flipped) if flipped else probabilities
