"""Where and in what precision the networks run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

import cv2
import torch
from torch import Tensor, nn

from cardiqc_ray.core.types import Array

Module = TypeVar("Module", bound=nn.Module)


def use_threads(threads: int) -> None:
    """Keep a worker to its share of the cores. Denormal numbers, which are slow, become 0."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    cv2.setNumThreads(1)


def has_bf16(device: str) -> bool:
    """Only hardware support counts: emulated bf16 is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@dataclass(frozen=True)
class Runtime:
    device: str = "cpu"
    bf16: bool = False
    batch: int = 32

    @classmethod
    def choose(cls, gpu: bool, precision: str = "auto", batch: int = 32) -> "Runtime":
        device = "cuda" if gpu else "cpu"
        return cls(device, has_bf16(device) if precision == "auto" else precision == "bf16", batch)

    def __str__(self) -> str:
        return f"{self.device} {'bf16' if self.bf16 else 'fp32'}"

    def place(self, network: Module) -> Module:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def images(self, images: Array) -> Tensor:
        """(n, rows, columns) as a one-channel batch."""
        return torch.as_tensor(images, device=self.device).float().unsqueeze(-1).permute(0, 3, 1, 2)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16)
