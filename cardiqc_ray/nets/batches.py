"""Runs a network on images in batches that fit its device."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cardiqc_ray.core.types import Array
from cardiqc_ray.nets.runtime import Runtime

# More than this many pixels at once make no GPU faster, and several actors share its memory.
_MAX_BATCH_PIXELS = 2**23


class Batches:
    """Runs `forward` on images in batches, and joins its results.

    `forward` takes float images (n, channel, row, column), and returns tensors whose first axis is n. With
    `sees_stacks` it also takes the number of slices of each stack in the batch, and no stack is divided.

    In int8, each stack is a batch alone. Features are scaled by their range in the batch, so a stack's result would
    otherwise depend on the stacks beside it.

    A GPU isn't waited for until the last batch is queued, so its copies overlap its work. When it runs out of memory,
    the batch size is halved from then on.

    Half precision can overflow, and a NaN would pass for an empty mask. So such results are made again in fp32.
    """

    def __init__(self, forward: Callable[..., Sequence[Tensor]], runtime: Runtime, sees_stacks: bool = False) -> None:
        self._forward, self._runtime, self._sees_stacks = forward, runtime, sees_stacks
        self._batch_size = runtime.batch
        self._copier = torch.cuda.Stream() if runtime.device == "cuda" else None

    @torch.inference_mode()
    def __call__(self, images: Array, lengths: Sequence[int] | None = None) -> list[Array]:
        """Take images (n, row, column) or (n, channel, row, column), which may be stacks of the given `lengths`."""
        for runtime in dict.fromkeys([self._runtime, replace(self._runtime, bf16=False, fp16=False)]):
            results = self._in_batches(images, lengths, runtime)
            if all(np.isfinite(result).all() for result in results):
                return results
        raise FloatingPointError("a network gave a value that isn't a number")

    def _in_batches(self, images: Array, lengths: Sequence[int] | None, runtime: Runtime) -> list[Array]:
        stacks_apart = bool(lengths) and self._runtime.int8
        # A group is never divided between batches. It is a stack, or a single image.
        groups = deque(lengths if lengths and (self._sees_stacks or stacks_apart) else [1] * len(images))
        batch_size = min(self._batch_size, _MAX_BATCH_PIXELS // images[0].size)
        outputs, done = [], 0
        while groups:
            taken = [groups.popleft()]
            while groups and not stacks_apart and sum(taken) + groups[0] <= batch_size:
                taken.append(groups.popleft())
            try:
                outputs.append(self._run(images[done : done + sum(taken)], taken, runtime))
                done += sum(taken)
            except torch.OutOfMemoryError:
                if len(taken) == 1:
                    raise
                groups.extendleft(reversed(taken))
                # A short last batch says little of what fits: another actor may have had a peak.
                self._batch_size, batch_size = max(1, self._batch_size // 2), sum(taken) // 2
        if self._copier:
            torch.cuda.synchronize()
        return [(torch.cat(parts) if parts[1:] else parts[0]).numpy() for parts in zip(*outputs, strict=True)]

    def _run(self, images: Array, lengths: list[int], runtime: Runtime) -> list[Tensor]:
        batch = self._upload(images).float()
        if batch.ndim == 3:
            batch = batch.unsqueeze(-1).permute(0, 3, 1, 2)
        with runtime.autocast():
            parts = self._forward(batch, lengths) if self._sees_stacks else self._forward(batch)
        return [part.to("cpu", non_blocking=True) for part in parts]

    def _upload(self, images: Array) -> Tensor:
        if not self._copier:
            return torch.from_numpy(images)
        with torch.cuda.stream(self._copier):
            uploaded = torch.from_numpy(images).pin_memory().to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copier)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded
