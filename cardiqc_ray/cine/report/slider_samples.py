"""A few slices of an archive, and what given settings of the enhancement make of them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.types import Array, Stack
from cardiqc_ray.methods.enhancement import enhance
from cardiqc_ray.methods.orientation import Orientation
from cardiqc_ray.storage.store import Store

# As shares of a stack's length. They favour the middle, since the ends often lie beyond the heart.
_DEPTHS = (0.5, 0.3, 0.7, 0.4, 0.6)
_CHEAPEST = Enhancement(size=32)


@dataclass(frozen=True)
class Sample:
    """`patient` counts from 1, and says nothing of who it is. The images lie as the networks get them."""

    patient: int
    slice_index: int
    before: Array
    after: Array
    orientation: Orientation


class SliderSamples:
    """`count` slices: one from each of as many patients, or from fewer patients several each."""

    def __init__(self, store: Store, refs: Sequence[StackRef], count: int) -> None:
        self._frames = [frame for _, frame in zip(range(count), _one_frame_each(store, refs), strict=False)]
        self.patients = len(self._frames)
        turns = [_slices_in_turn(frame.pixels.shape[1], patient) for patient, frame in enumerate(self._frames)]
        offered = [(turn, patient, k) for patient, own in enumerate(turns) for turn, k in enumerate(own)]
        self._chosen = sorted((patient, k) for _, patient, k in sorted(offered)[:count])
        # Windowing needs the whole frame and is slow, but most sliders come after it.
        self._resized = lru_cache(maxsize=2)(self._resize)

    def __len__(self) -> int:
        return len(self._chosen)

    def under(self, settings: Enhancement) -> list[Sample]:
        resized = self._resized(settings.size, settings.clip_percentile, settings.widen_close_crops)
        return [replace(sample, after=enhance(sample.before, settings)) for sample in resized]

    def _resize(self, size: int, clip_percentile: float, widen: bool) -> list[Sample]:
        samples = []
        for patient, frame in enumerate(self._frames):
            stack = prepare(frame, Enhancement(size=size, clip_percentile=clip_percentile, widen_close_crops=widen))
            images = {k: stack.plain[0][k].copy() for own, k in self._chosen if own == patient}
            samples += [Sample(patient + 1, k, image, image, stack.orientation) for k, image in images.items()]
        return samples


def _one_frame_each(store: Store, refs: Sequence[StackRef]) -> Iterator[Stack]:
    """The first frame of a usable stack of each patient, read only when it is asked for.

    Archives are often ordered by diagnosis or site, so the patients are shuffled, the same way every time.
    """
    own = defaultdict[str, list[StackRef]](list)
    for ref in refs:
        if not ref.refusal:
            own[ref.subject].append(ref)
    for patient in random.Random(0).sample(sorted(own), len(own)):
        for ref in own[patient]:
            try:
                stack, _ = read_stack(store, ref)
                frame = Stack(stack.pixels[:1].copy(), stack.grid, stack.frame_numbers[:1])
                prepare(frame, _CHEAPEST)
            except StorageError:
                raise
            except Exception:  # Any other stack serves as well, and `curate` reports what is wrong with this one.
                continue
            yield frame
            break


def _slices_in_turn(slices: int, patient: int) -> list[int]:
    depths = (_DEPTHS[(patient + turn) % len(_DEPTHS)] for turn in range(len(_DEPTHS)))
    return list(dict.fromkeys([*(int(depth * slices) for depth in depths), *range(slices)]))
