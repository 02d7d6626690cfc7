"""Running the segmentation networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cardiqc_ray.core.types import Array, Label, Opinion
from cardiqc_ray.methods.crop import z_score
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.models.runtime import Runtime


def _fold_norms(network: nn.Module) -> nn.Module:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()  # type: ignore[type-var]
    return network


class Segmenter:
    """Shows each crop to the networks of every fold. Their mean is the mask, and their disagreement a warning.

    The gate learns from one fold at a time, so agreement counts only such pairs of masks as one fold has too:
    those of unlike networks or, where a fold has one network, of that network's views.
    With `pooled`, as in bundles of format 1, it is instead between the views of the networks' mean.
    """

    def __init__(
        self, folds: Sequence[Sequence[nn.Module]], views: int, runtime: Runtime, pooled: bool = False
    ) -> None:
        self._networks = [runtime.place(_fold_norms(network.eval())) for fold in folds for network in fold]
        self._runtime, self._pooled, kinds = runtime, pooled, len(folds[0])
        self._views = views = max(views, 2) if kinds == 1 else views
        member = np.repeat(np.arange(len(self._networks)), views)
        if pooled:
            rivals = np.ones((views, views), bool)
        else:
            rivals = member[:, None] == member if kinds == 1 else member[:, None] % kinds != member % kinds
        self._rivals = np.nonzero(np.triu(rivals, 1))

    def __call__(self, crops: Array) -> list[Opinion]:
        scored, passes = np.stack([z_score(crop) for crop in crops]), []
        for member, network in enumerate(self._networks):
            # With one view each, the networks take turns through the eight.
            views = VIEWS[: self._views] if self._views > 1 else [VIEWS[member % len(VIEWS)]]
            passes += [view.undo(self._forward(network, view.apply(scored))) for view in views]
        return [self._opinion(own) for own in np.stack(passes, 1)]

    def cavity_areas(self, crops: Array) -> Array:
        """In pixels, at a glance: by one network in one view."""
        probabilities = self._forward(self._networks[0], np.stack([z_score(crop) for crop in crops]))
        return probabilities[:, Label.CAVITY :].sum((1, 2, 3))

    def _opinion(self, passes: Array) -> Opinion:
        """From probabilities (pass, label, row, column)."""
        if self._pooled:
            passes = passes.reshape(-1, self._views, *passes.shape[1:]).mean(0)
        agreements, (one, other) = [], self._rivals
        for part in (passes[:, Label.COMPACT], passes[:, Label.CAVITY] + passes[:, Label.TRABECULAE]):
            masks = (part > 0.5).reshape(len(part), -1).astype(np.float32)
            shared = (masks @ masks.T).astype(float)
            total = shared[one, one] + shared[other, other]
            agreements.append(np.where(total, 2 * shared[one, other] / np.maximum(total, 1), 1).mean())
        return Opinion(np.ascontiguousarray(np.moveaxis(passes.mean(0), 0, -1)), float(min(agreements)))

    @torch.inference_mode()
    def _forward(self, network: nn.Module, crops: Array) -> Array:
        outputs = []
        for batch in self._runtime.images(crops).split(self._runtime.batch):
            with self._runtime.autocast():
                logits = network(batch)
            outputs.append(logits.float().contiguous().softmax(1))
        return torch.cat(outputs).cpu().numpy()
