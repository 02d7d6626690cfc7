"""Between a bundle's bytes and live networks."""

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
from cardiqc_ray.nets.runtime import Runtime
from cardiqc_ray.nets.segmenter import Segmenter
from cardiqc_ray.nets.systole import AT_ES, in_phase
from cardiqc_ray.nets.vitunet import ViTUNeT

# A pretrained detector's head is for other classes, but the rest must fit.
_LEAST_SHARE_FITTING = 0.8


def pack(weights: Mapping[str, Tensor]) -> bytes:
    """Kernels are stored in half precision. Norms' statistics, which could overflow it, are not."""
    return safetensors.torch.save(
        {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in weights.items()}
    )


def filled(network: nn.Module, content: bytes, systolic: bool = False) -> nn.Module:
    network.load_state_dict(in_phase(safetensors.torch.load(content), systolic))
    return network


def differs_at_es(content: bytes) -> bool:
    """Whether a segmenter was adapted to draw ES by a rule of its own."""
    return any(name.endswith(AT_ES) for name in safetensors.torch.load(content))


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
    """Each fold has the weights of `kinds`, which are the recipe's networks unless given."""
    networks = [
        [
            filled(ViTUNeT(kind, recipe.crop.size, schema.classes), content, systolic)
            for kind, content in zip(kinds or recipe.segmenter.networks, fold, strict=True)
        ]
        for fold in folds
    ]
    return Ensemble(networks, recipe.segmenter.views, runtime, recipe.data.folds == 1, schema)


def read_pretrained(path: Path, config: Yolo) -> bytes:
    """The content of a file of weights, once it is known to fit the detector."""
    try:
        content = path.read_bytes()
        share = start_from(build_detector(config), content)
    except OSError as error:
        raise UsageError(f"The pretrained weights {path}: {error.strerror}.") from error
    except SafetensorError as error:
        raise UsageError(f"{path} isn't a safetensors file. A .pt file is a pickle: convert it first.") from error
    if share < _LEAST_SHARE_FITTING:
        raise UsageError(f"{path} fits only {share:.0%} of a YOLO11{config.scale}. Name weights of that scale.")
    return content


def start_from(network: nn.Module, content: bytes) -> float:
    """Take the tensors that fit, and give their share. A first kernel for colour is summed into one for grey."""
    own, fitting = network.state_dict(), {}
    for name, value in safetensors.torch.load(content).items():
        if value.ndim == 4 and value.shape[1] == 3:
            value = value.float().sum(1, keepdim=True)
        if name in own and own[name].shape == value.shape:
            fitting[name] = value
    network.load_state_dict(fitting, strict=False)
    return sum(value.numel() for value in fitting.values()) / sum(value.numel() for value in own.values())
