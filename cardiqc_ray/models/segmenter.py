"""Running the segmentation networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import z_score
from cardiqc_ray.methods.orientation import VIEWS
from cardiqc_ray.models.runtime import Runtime


def _fold_norms(network: nn.Module) -> nn.Module:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()  # type: ignore[type-var]
    return network


class Segmenter:
    """Shows each crop to the networks in several views. Their mean is the mask, and their spread a warning."""

    def __init__(self, networks: Sequence[nn.Module], runtime: Runtime) -> None:
        self._networks = [runtime.place(_fold_norms(network.eval())) for network in networks]
        self._runtime = runtime

    def __call__(self, crops: Array, views: int) -> Array:
        """Probabilities (crop, view, row, column, label), averaged over the networks."""
        scored = np.stack([z_score(crop) for crop in crops])
        shown = np.concatenate([view.apply(scored) for view in VIEWS[:views]])
        seen = np.split(self._forward(shown), views)
        return np.moveaxis(np.stack([view.undo(part) for view, part in zip(VIEWS, seen, strict=False)], 1), 2, -1)

    @torch.inference_mode()
    def _forward(self, crops: Array) -> Array:
        outputs = []
        for batch in self._runtime.images(crops).split(self._runtime.batch):
            with self._runtime.autocast():
                logits = torch.stack([network(batch) for network in self._networks])
            outputs.append(logits.float().softmax(2).mean(0))
        return torch.cat(outputs).cpu().numpy()
