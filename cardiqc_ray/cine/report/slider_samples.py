"""Picks a few slices of an archive for the page of sliders, and enhances them with the sliders' settings."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.cine.prepare import prepare
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.types import Array, Stack
from cardiqc_ray.methods.enhancement import enhance
from cardiqc_ray.methods.orientation import Orientation
from cardiqc_ray.storage.store import Store

# Where in a stack its slices are picked. The middle is favoured, since the ends often lie beyond the heart.
_DEPTH_SHARES = (0.5, 0.3, 0.7, 0.4, 0.6)
# Cheap settings, to find out whether a frame can be prepared at all.
_TRIAL_SETTINGS = Enhancement(size=32)


@dataclass(frozen=True)
class Sample:
    """One slice before and after enhancement, oriented as the networks get it.

    `patient` counts from 1, and says nothing of who the patient is.
    """

    patient: int
    slice_index: int
    before: Array
    after: Array
    orientation: Orientation


class SliderSamples:
    """Holds `count` slices, each from another patient. If there are fewer patients, each gives several slices."""

    def __init__(self, store: Store, refs: Sequence[StackRef], count: int) -> None:
        self._frames = list(islice(_one_frame_per_patient(store, refs), count))
        self.patients = len(self._frames)
        candidates = [
            (rank, patient, index)
            for patient, frame in enumerate(self._frames)
            for rank, index in enumerate(_slices_by_preference(frame.pixels.shape[1], patient))
        ]
        self._chosen = sorted((patient, index) for _, patient, index in sorted(candidates)[:count])
        # Windowing needs the whole frame and is slow, but most sliders come after it.
        self._resized = lru_cache(maxsize=2)(self._resize)

    def __len__(self) -> int:
        return len(self._chosen)

    def enhanced(self, settings: Enhancement) -> list[Sample]:
        resized = self._resized(settings.size, settings.clip_percentile, settings.widen_close_crops)
        return [replace(sample, after=enhance(sample.before, settings)) for sample in resized]

    def _resize(self, size: int, clip_percentile: float, widen: bool) -> list[Sample]:
        samples = []
        for patient, frame in enumerate(self._frames):
            stack = prepare(frame, Enhancement(size=size, clip_percentile=clip_percentile, widen_close_crops=widen))
            images = {index: stack.plain[0][index].copy() for owner, index in self._chosen if owner == patient}
            samples += [Sample(patient + 1, index, image, image, stack.orientation) for index, image in images.items()]
        return samples


def _one_frame_per_patient(store: Store, refs: Sequence[StackRef]) -> Iterator[Stack]:
    """Yield the first frame of one usable stack of each patient. Each is read only when it is asked for.

    Archives are often ordered by diagnosis or site, so the patients are shuffled, the same way every time.
    """
    by_patient = defaultdict[str, list[StackRef]](list)
    for ref in refs:
        if not ref.refusal:
            by_patient[ref.subject].append(ref)
    for patient in random.Random(0).sample(sorted(by_patient), len(by_patient)):
        for ref in by_patient[patient]:
            try:
                stack, _ = read_stack(store, ref)
                frame = Stack(stack.pixels[:1].copy(), stack.grid, stack.frame_numbers[:1])
                prepare(frame, _TRIAL_SETTINGS)
            except StorageError:
                raise
            except Exception:  # Any other stack serves as well, and `curate` reports what is wrong with this one.
                continue
            yield frame
            break


def _slices_by_preference(slices: int, patient: int) -> list[int]:
    """Order a stack's slices for picking. Each patient starts at another depth."""
    depths = (_DEPTH_SHARES[(patient + turn) % len(_DEPTH_SHARES)] for turn in range(len(_DEPTH_SHARES)))
    return list(dict.fromkeys([*(int(depth * slices) for depth in depths), *range(slices)]))
