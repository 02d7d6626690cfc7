"""Segments crops with several networks, each in several views."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Generic

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cardiqc_ray.core.labels import LEFT_VENTRICLE, LabelSchema
from cardiqc_ray.core.types import Array, EnsembleOutput
from cardiqc_ray.methods.orientation import VIEWS, Orientation
from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.runtime import Module, Runtime


def _fold_norms(network: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution before it."""
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()  # type: ignore[type-var]
    return network


def _sees_stacks(network: nn.Module) -> bool:
    return bool(getattr(network, "context", None))


class Member(Generic[Module]):
    """One network that can see a stack in any of the eight views, for a pipeline that combines the passes itself."""

    def __init__(self, network: Module, runtime: Runtime) -> None:
        self.network = network
        self._batches = {view: Batches(partial(self._forward, view), runtime, _sees_stacks(network)) for view in VIEWS}

    def probabilities(self, stack: Array, view: Orientation) -> Array:
        """Segment z-scored crops (slice, channel, row, column) into probabilities (slice, row, column, class)."""
        return self._batches[view](stack, [len(stack)])[0]

    def _forward(self, view: Orientation, crops: Tensor, *lengths: list[int]) -> list[Tensor]:
        return [_probabilities(self.network, view, crops, *lengths).movedim(1, -1)]


class Ensemble:
    """A `Segmenter` that averages the networks of every fold. Their disagreement is a warning of a poor mask.

    The gate learns from one fold at a time, so agreement counts only such pairs of masks as a single fold has too:
    those of networks of different kinds or, where a fold has one network, those of that network's views.
    With `pooled`, as in bundles of format 1, agreement is instead between the views of the networks' mean.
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
        kinds, self._schema = len(folds[0]), schema
        self._regions = [name for name in ("wall", "cavity", "right_ventricle") if name in schema]
        self._ventricles = [name for name in ("left_ventricle", "right_ventricle") if name in schema]
        self._folds = 1 if pooled else len(folds)
        views = max(views, 2) if kinds == 1 or pooled else views
        # A voter is a list of passes whose mean makes one mask. With one view each, networks take turns through the 8.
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
        self._compared_pairs = np.nonzero(np.triu(compared, 1))
        sees_stacks = any(map(_sees_stacks, networks))
        self._poll = Batches(self._votes, runtime, sees_stacks)
        self._poll_first = Batches(self._first_vote, runtime, sees_stacks)

    def segment(self, stacks: Sequence[Array]) -> list[list[EnsembleOutput]]:
        if not stacks:
            return []
        means, overlaps, sureness = self._poll(np.concatenate(stacks), list(map(len, stacks)))
        first, second = self._compared_pairs
        total = (overlaps[..., first, first] + overlaps[..., second, second]).astype(float)
        dice = np.where(total, 2 * overlaps[..., first, second] / np.maximum(total, 1), 1).mean(2)
        left, right = dice[:, :2].min(1).tolist(), dice[:, 2:].min(1, initial=1).tolist()
        outputs = map(EnsembleOutput, means, left, right, sureness)
        return [list(islice(outputs, len(stack))) for stack in stacks]

    def segment_roughly(self, stacks: Sequence[Array]) -> tuple[Array, Array]:
        areas, hearts = self._poll_first(np.concatenate(stacks), list(map(len, stacks)))
        return areas.reshape(len(stacks), -1), hearts.reshape(len(stacks), -1, *hearts.shape[1:])

    def _first_vote(self, crops: Tensor, *lengths: list[int]) -> list[Tensor]:
        """Return the cavity's area and the pixels that aren't background, by one network in one view."""
        probabilities = self._voters[0][0](_z_score(crops), *lengths)
        return [self._schema.probability("cavity", probabilities, 1).sum((1, 2)), probabilities[:, 0] < 0.5]

    def _votes(self, crops: Tensor, *lengths: list[int]) -> list[Tensor]:
        """Return the mean probabilities (n, row, column, label), the masks' overlaps (n, region, voter, voter), and
        each fold's sureness (n, fold, ventricle, 2).
        """
        scored = _z_score(crops)
        total = crops.new_zeros(len(crops), self._schema.classes, *crops.shape[2:])
        masks = crops.new_empty(len(crops), len(self._regions), len(self._voters), *crops.shape[2:])
        by_fold = crops.new_zeros(len(crops), self._folds, len(self._ventricles), *crops.shape[2:])
        per_fold = len(self._voters) // self._folds
        for voter, passes in enumerate(self._voters):
            first, *others = (run_pass(scored, *lengths) for run_pass in passes)
            probabilities = sum(others, first) / len(passes) if others else first
            total += probabilities
            for k, ventricle in enumerate(self._ventricles):
                by_fold[:, voter // per_fold, k] += self._schema.probability(ventricle, probabilities, 1) / per_fold
            for k, region in enumerate(self._regions):
                torch.gt(self._schema.probability(region, probabilities, 1), 0.5, out=masks[:, k, voter])
        with torch.autocast(crops.device.type, enabled=False):  # Half precision can't count pixels.
            overlaps = masks.flatten(3) @ masks.flatten(3).mT
        typical = by_fold.square().sum((3, 4)) / by_fold.sum((3, 4)).clamp(min=1e-6)
        sureness = torch.stack([by_fold.amax((3, 4)), typical], -1)
        return [torch.stack((total / len(self._voters)).unbind(1), -1), overlaps, sureness]


def _z_score(crops: Tensor) -> Tensor:
    """Compute `methods.crop.z_score` on the device."""
    centred = crops - crops.mean((2, 3), keepdim=True)
    return centred / centred.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1)


def _probabilities(network: nn.Module, view: Orientation, scored: Tensor, *lengths: list[int]) -> Tensor:
    """Show the network its crops in `view`, and return probabilities (n, label, row, column) turned back again."""
    flipped = [axis for axis, flip in ((2, view.flip_rows), (3, view.flip_columns)) if flip]
    shown = scored.flip(flipped)
    logits = network(shown.mT.contiguous() if view.swap else shown, *lengths).float()
    probabilities = (logits.mT if view.swap else logits).contiguous().softmax(1)
    return probabilities.flip(flipped) if flipped else probabilities
