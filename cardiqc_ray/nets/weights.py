"""Stores networks' weights as a bundle's bytes, and builds networks from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from cardiqc_ray.core.config import Network, Recipe, Yolo
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LEFT_VENTRICLE, LabelSchema
from cardiqc_ray.nets.detector import Detector, build_detector
from cardiqc_ray.nets.ensemble import Ensemble
from cardiqc_ray.nets.runtime import Module, Runtime
from cardiqc_ray.nets.segmenter import Segmenter
from cardiqc_ray.nets.systole import ES_BIAS_SUFFIX, in_phase
from cardiqc_ray.nets.vitunet import ViTUNeT

# A pretrained detector's head is for other classes, but the rest must fit.
_MIN_FITTING_SHARE = 0.8


def pack(weights: Mapping[str, Tensor]) -> bytes:
    """Serialise weights, with kernels in half precision. Norms' statistics, which could overflow that, keep theirs."""
    return safetensors.torch.save(
        {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in weights.items()}
    )


def filled(network: Module, content: bytes, systolic: bool = False) -> Module:
    """Load stored weights into the network, and return it. `systolic` is as in `systole.in_phase`."""
    network.load_state_dict(in_phase(safetensors.torch.load(content), systolic))
    return network


def differs_at_es(content: bytes) -> bool:
    """Say whether a segmenter was adapted to draw ES by another rule than the other frames."""
    return any(name.endswith(ES_BIAS_SUFFIX) for name in safetensors.torch.load(content))


def load_detector(config: Yolo, content: bytes, runtime: Runtime) -> Detector:
    return Detector(filled(build_detector(config), content), config.size, runtime)


def load_segmenter(
    recipe: Recipe,
    folds: Sequence[Sequence[bytes]],
    runtime: Runtime,
    kinds: Sequence[Network] | None = None,
    schema: LabelSchema = LEFT_VENTRICLE,
    systolic: bool = False,
) -> Segmenter:
    """Build an ensemble. Each fold lists the weights of `kinds`, which are the recipe's networks unless given."""
    networks = [
        [
            filled(ViTUNeT(kind, recipe.crop.size, schema.classes), content, systolic)
            for kind, content in zip(kinds or recipe.segmenter.networks, fold, strict=True)
        ]
        for fold in folds
    ]
    return Ensemble(networks, recipe.segmenter.views, runtime, recipe.data.folds == 1, schema)


def read_pretrained(path: Path, config: Yolo) -> bytes:
    """Read a file of weights, and check that it fits the detector."""
    try:
        content = path.read_bytes()
        share = start_from(build_detector(config), content)
    except OSError as error:
        raise UsageError(f"The pretrained weights {path}: {error.strerror}.") from error
    except SafetensorError as error:
        raise UsageError(f"{path} isn't a safetensors file. A .pt file is a pickle: convert it first.") from error
    if share < _MIN_FITTING_SHARE:
        raise UsageError(f"{path} fits only {share:.0%} of a YOLO11{config.scale}. Name weights of that scale.")
    return content


def start_from(network: nn.Module, content: bytes) -> float:
    """Load the stored tensors that fit the network, and return their share of its weights.

    A first kernel for colour images is summed into one for grey.
    """
    needed, fitting = network.state_dict(), {}
    for name, value in safetensors.torch.load(content).items():
        if value.ndim == 4 and value.shape[1] == 3:
            value = value.float().sum(1, keepdim=True)
        if name in needed and needed[name].shape == value.shape:
            fitting[name] = value
    network.load_state_dict(fitting, strict=False)
    return sum(value.numel() for value in fitting.values()) / sum(value.numel() for value in needed.values())
