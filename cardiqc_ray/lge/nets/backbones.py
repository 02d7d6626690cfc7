"""Builds ImageNet networks from timm, without their heads, and reads their pretrained weights."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.lge.config import Backbone
from cardiqc_ray.nets.weights import filled, pack

# Each backbone's name in timm, and its first block that learns. That is the block nearest to the Keras layer from
# which the paper trains. For ResNet50V2 the paper names layer 672, which it doesn't have.
_TIMM: dict[Backbone, tuple[str, str]] = {
    "resnet50": ("resnet50", "layer3.4"),
    "vgg16": ("vgg16", "features.28"),
    "xception": ("legacy_xception", "block11"),
    "inception_resnet_v2": ("inception_resnet_v2", "repeat_2.5"),
    "resnet50v2": ("resnetv2_50", "stages.3.blocks.2"),
}


class Trunk(nn.Module):
    """A backbone that maps grey images (n, 1, size, size) in 0..255 to its top feature maps.

    With pretrained `weights` only the last blocks learn, and without them all do.
    """

    def __init__(self, backbone: Backbone, weights: bytes | None = None) -> None:
        import timm

        super().__init__()
        name, self._first_trained = _TIMM[backbone]
        # VGG's dense layers are most of it, and are dropped: they are built one unit wide.
        options: dict[str, Any] = {"mlp_ratio": 1 / 4096} if backbone == "vgg16" else {}
        self.network: Any = timm.create_model(name, pretrained=False, num_classes=0, **options)
        if backbone == "vgg16":
            del self.network.pre_logits
        self.channels: int = self.network.num_features
        self._mean, self._std = (255 * torch.tensor(self.network.pretrained_cfg[part]) for part in ("mean", "std"))
        self._fixed: list[nn.Module] = []
        if weights:
            filled(self.network, weights)
            self.fix_early_blocks()

    def fix_early_blocks(self) -> None:
        for name, module in self.network.named_modules():
            if name == self._first_trained:
                break
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
            self._fixed += [module] if isinstance(module, nn.BatchNorm2d) else []

    def train(self, mode: bool = True) -> "Trunk":
        """Set the mode, but keep the fixed blocks' norms from updating their statistics."""
        super().train(mode)
        for module in self._fixed:
            module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        mean, std = (part.to(images.device)[:, None, None] for part in (self._mean, self._std))
        return self.network.forward_features((images - mean) / std)


def count_parameters(networks: Iterable[nn.Module]) -> int:
    return sum(weights.numel() for network in networks for weights in network.parameters())


def fetch_weights(backbone: Backbone, source: str) -> bytes:
    """Read a backbone's weights from a safetensors file, or else download that model from the Hugging Face hub."""
    setting = f"classifiers.weights.{backbone}"
    try:
        stored = safetensors.torch.load_file(source if source.endswith(".safetensors") else _download(source, setting))
    except OSError as error:
        raise UsageError(f"{setting}: {source} can't be read.") from error
    except SafetensorError as error:
        raise UsageError(f"{setting}: {source} isn't a safetensors file.") from error
    with torch.device("meta"):
        needed = Trunk(backbone).network.state_dict()
    counters = {name: torch.tensor(0) for name in needed if name.endswith("num_batches_tracked")}
    stored = counters | stored
    if any(name not in stored or stored[name].shape != value.shape for name, value in needed.items()):
        raise UsageError(f"{setting}: {source} doesn't hold the weights of timm's {_TIMM[backbone][0]}.")
    return pack({name: stored[name] for name in needed})


def _download(model: str, setting: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{setting}: {model} can't be downloaded from the Hugging Face hub ({type(error).__name__}). "
            "Check the name, or name a .safetensors file."
        ) from error
