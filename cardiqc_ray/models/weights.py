"""Between a bundle's bytes and live models."""

from collections.abc import Mapping
from dataclasses import replace

import safetensors.torch
import skops.io
from torch import Tensor, nn

from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.models.bundle import DETECTOR, GATE, Bundle, segmenter_file
from cardiqc_ray.models.detector import Detector, build_detector
from cardiqc_ray.models.gate import TERMS, Gate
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


def pack_gate(gate: Gate) -> bytes:
    return skops.io.dumps(gate.classifier)


def load_gate(bundle: Bundle, max_risk: float | None = None) -> Gate:
    record = bundle.index.gate
    if record.terms != TERMS:
        raise UsageError("The bundle's gate needs features that this version of cardiqc doesn't compute. Upgrade it.")
    if strangers := skops.io.get_untrusted_types(data=bundle.files[GATE]):
        raise UsageError(f"The bundle's gate holds types that aren't safe to load: {', '.join(strangers)}.")
    gate = Gate(skops.io.loads(bundle.files[GATE]), record.max_risk, record.high_risk)
    return gate if max_risk is None else replace(gate, max_risk=max_risk)
