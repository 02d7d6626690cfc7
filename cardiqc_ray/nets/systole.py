"""Gives an adapted segmenter extra biases at end-systole.

Experts know which frame is ES, and many draw it by another rule than ED. A network can't always tell: a failing heart
looks much the same in both. So it is told, through its decoder's biases. A file holds these as `….bias_at_es`.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cardiqc_ray.nets.vitunet import ViTUNeT

ES_BIAS_SUFFIX = "_at_es"
# How much faster than other weights the biases learn.
# They start from zero, and must take up the difference before the shared weights learn to guess the phase.
_NORM_RATE_FACTOR = 10
_HEAD_RATE_FACTOR = 30


def in_phase(weights: Mapping[str, Tensor], systolic: bool) -> dict[str, Tensor]:
    """Return the weights of a plain network: with the extra biases added if `systolic`, and else without them."""
    plain = {name: value for name, value in weights.items() if not name.endswith(ES_BIAS_SUFFIX)}
    return plain | {
        name: plain[name] + weights[name + ES_BIAS_SUFFIX]
        for name in plain
        if systolic and name + ES_BIAS_SUFFIX in weights
    }


class SystolicBiases:
    """Adds the extra biases to a network in training. Before each batch, set `systolic` to mark the crops of ES."""

    def __init__(self, network: ViTUNeT, weights: Mapping[str, Tensor]) -> None:
        self.systolic = torch.empty(0)
        for name, module in network.named_modules():
            norm = isinstance(module, nn.BatchNorm2d | nn.InstanceNorm2d) and name.startswith(("bridge", "decoder"))
            if norm or module is network.head:
                bias = nn.Parameter(weights.get(f"{name}.bias{ES_BIAS_SUFFIX}", 0 * weights[f"{name}.bias"]).clone())
                vars(bias)["rate_factor"] = _NORM_RATE_FACTOR if norm else _HEAD_RATE_FACTOR
                module.register_parameter(f"bias{ES_BIAS_SUFFIX}", bias)
                module.register_forward_hook(self._add)

    def _add(self, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        added = self.systolic[:, None] * module.get_parameter(f"bias{ES_BIAS_SUFFIX}")
        return output + added.to(output)[..., None, None]
