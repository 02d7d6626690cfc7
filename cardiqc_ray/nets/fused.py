"""A segmenter's convolutions on a CPU, each in one call to oneDNN with the activation that follows it.

Eager PyTorch converts and lays out the weights for every batch, and reads each feature map again for its activation.
These are the operators that `torch.compile` would choose, without the wait for a compiler.
"""

from typing import Any

import torch
from torch import Tensor, nn


def fuse_convolutions(network: nn.Module) -> None:
    """For a network that only predicts, and whose norms have been folded."""
    for block in list(network.modules()):
        match list(block) if isinstance(block, nn.Sequential) else []:
            case [nn.Conv2d() as layer, nn.Identity(), nn.ReLU() | nn.LeakyReLU() as activation]:
                block.add_module("0", FusedConvolution(layer, getattr(activation, "negative_slope", 0)))
                block.add_module("2", nn.Identity())


class FusedConvolution(nn.Module):
    """A convolution, and then a LeakyReLU of `slope`. It follows autocast, as the layer would."""

    def __init__(self, layer: nn.Conv2d, slope: float) -> None:
        super().__init__()
        self._layer, self._geometry = layer, (layer.padding, layer.stride, layer.dilation, layer.groups)
        self._activation = ("leaky_relu", [slope], "") if slope else ("relu", [], "")
        self._packed: dict[torch.dtype, tuple[Any, Tensor | None]] = {}

    def forward(self, images: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        if dtype not in self._packed:
            weight, bias = self._layer.weight.detach().to(dtype), self._layer.bias
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, images.shape)
            self._packed[dtype] = packed, None if bias is None else bias.detach().to(dtype)
        images = images.to(dtype).contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise(images, *self._packed[dtype], *self._geometry, *self._activation)
