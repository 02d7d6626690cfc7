"""Times other people's networks, with random weights. Start-up, reading and writing aren't counted against them."""

import time
from collections.abc import Callable
from itertools import pairwise

import cv2
import torch
from torch import Tensor, nn

from cardiqc_ray.cine.bench.enhancement import in_plain_opencv
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import Crop, z_score
from cardiqc_ray.nets.detector import Detector, build_detector
from cardiqc_ray.nets.runtime import Runtime, use_threads
from cardiqc_ray.nets.vitunet import ViTUNeT

# A timer runs a network for so many seconds, and returns its slices a second.
Timer = Callable[[float], float]
# What nnU-Net plans in 2D for ACDC.
_WIDTHS = (32, 64, 128, 256, 512, 512)
_PATCH = (256, 224)
_CLASSES = 4
_MIRRORINGS = ((), (2,), (3,), (2, 3))


def published(recipe: Recipe, image: Array, gpu: bool, threads: int) -> Timer:
    """Make a timer for the published recipe in fp32: its enhancement, its detector, and one of its ten segmenters."""
    use_threads(threads)
    cv2.setNumThreads(threads)
    runtime = Runtime("cuda" if gpu else "cpu", batch=1, compiled=False)
    detector = Detector(build_detector(recipe.detector), recipe.detector.size, runtime)
    network = runtime.place(ViTUNeT(recipe.segmenter.networks[-1], recipe.crop.size).eval())

    def one_slice() -> None:
        enhanced = in_plain_opencv(image, recipe.enhancement)
        detector.best_of_each([enhanced])
        middle = len(enhanced) / 2  # Random weights find no ventricle.
        crop = Crop(middle, middle, middle, recipe.crop.size).cut(enhanced)
        network(runtime.images(z_score(crop)[None])).argmax(1).cpu()

    return _timer(one_slice)


def nnunet(image: Array, gpu: bool) -> Timer:
    """Make a timer for one of nnU-Net's five folds.

    It predicts as nnU-Net does: a slice at a time, mirrored, and in half precision only on a GPU. A slice is taken to
    fit one patch.
    """
    use_threads(1)
    runtime = Runtime("cuda" if gpu else "cpu", fp16=gpu)
    network = runtime.place(NnUNet().eval())

    def one_slice() -> None:
        patch = runtime.images(z_score(cv2.resize(image, _PATCH[::-1]))[None])
        with runtime.autocast():
            torch.stack([network(patch.flip(axes)).flip(axes) for axes in _MIRRORINGS]).sum(0).argmax(1).cpu()

    return _timer(one_slice)


def _timer(one_slice: Callable[[], None]) -> Timer:
    """Warm the network up on one slice, and return its timer."""
    one_slice = torch.inference_mode()(one_slice)
    one_slice()

    def rate(seconds: float) -> float:
        started, slices = time.monotonic(), 0
        while not slices or time.monotonic() - started < seconds:
            one_slice()
            slices += 1
        return slices / (time.monotonic() - started)

    return rate


class NnUNet(nn.Module):
    """nnU-Net's 2D network: strided convolutions down, transposed ones up, and concatenated skip connections."""

    def __init__(self) -> None:
        super().__init__()
        rising = list(pairwise(_WIDTHS[::-1]))
        self.encoder = nn.ModuleList(_stage(a, b, 1 if a == 1 else 2) for a, b in pairwise((1, *_WIDTHS)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in rising)
        self.decoder = nn.ModuleList(_stage(2 * b, b, 1) for _, b in rising)
        self.head = nn.Conv2d(_WIDTHS[0], _CLASSES, 1)

    def forward(self, features: Tensor) -> Tensor:
        skips = [features := stage(features) for stage in self.encoder][-2::-1]
        for up, stage, skip in zip(self.up, self.decoder, skips, strict=True):
            features = stage(torch.cat([up(features), skip], 1))
        return self.head(features)


def _stage(inputs: int, outputs: int, stride: int) -> nn.Module:
    def block(width: int, step: int) -> list[nn.Module]:
        return [
            nn.Conv2d(width, outputs, 3, step, 1),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.LeakyReLU(0.01, True),
        ]

    return nn.Sequential(*block(inputs, stride), *block(outputs, 1))
