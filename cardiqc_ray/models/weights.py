"""Between a bundle's bytes and live networks."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor, nn

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.models.bundle import DETECTOR, segmenter_file
from cardiqc_ray.models.detector import Detector, build_detector
from cardiqc_ray.models.runtime import Runtime
from cardiqc_ray.models.segmenter import Segmenter
from cardiqc_ray.models.vitunet import ViTUNeT


def pack(weights: Mapping[str, Tensor]) -> bytes:
    """Kernels are stored in half precision. Norms' statistics, which could overflow it, are not."""
    return safetensors.torch.save(
        {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in weights.items()}
    )


def _filled(network: nn.Module, content: bytes) -> nn.Module:
    network.load_state_dict(safetensors.torch.load(content))
    return network


def load_detector(recipe: Recipe, files: Mapping[str, bytes], runtime: Runtime) -> Detector:
    return Detector(_filled(build_detector(recipe.detector), files[DETECTOR]), recipe.detector, runtime)


def load_segmenter(recipe: Recipe, files: Mapping[str, bytes], runtime: Runtime) -> Segmenter:
    networks = [
        _filled(ViTUNeT(network, recipe.crop.size), files[segmenter_file(member)])
        for member, network in enumerate(recipe.segmenter.networks)
    ]
    return Segmenter(networks, runtime)
