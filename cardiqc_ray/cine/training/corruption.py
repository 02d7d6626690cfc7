"""Damages some slices of a case on purpose, so that the gate has poor masks to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.core.types import Stack
from cardiqc_ray.methods.enhancement import window
from cardiqc_ray.phantom.damage import DAMAGES, Damage

_SHARE_DAMAGED = 0.2


@dataclass(frozen=True)
class CorruptedCase:
    """A case as the networks are shown it. `damage` maps some (frame, slice) to a kind and a strength of damage.

    The pixels are damaged only when `stack` is called, in the process that uses them.
    """

    case: Case
    damage: Mapping[tuple[int, int], tuple[Damage, float]] = field(default_factory=dict)
    seed: int = 0

    @property
    def name(self) -> str:
        return self.case.name

    def stack(self) -> Stack:
        """Return the labelled frames with their damage. An intact case is shown within its whole cine."""
        if not self.damage:
            return self.case.in_cine()
        stack = replace(self.case, cine=None).in_cine()
        pixels = np.stack([window(volume, 99) for volume in self.case.stack.pixels])
        rng = np.random.default_rng(self.seed)
        for (frame, k), (kind, strength) in self.damage.items():
            pixels[frame, k] = kind(pixels[frame, k], self.case.labels[frame][k], strength, rng)
        return replace(stack, pixels=pixels)


def damaged_copies(cases: Sequence[Case], copies: int, seed: int) -> list[CorruptedCase]:
    """Copy each case, with a random kind and strength of damage in some of its slices, and in at least one."""
    rng, kinds, corrupted_cases = np.random.default_rng(seed), list(DAMAGES.values()), []
    for case in list(cases) * copies:
        draws = rng.random(case.stack.pixels.shape[:2])
        damage = {
            (frame, k): (kinds[rng.integers(len(kinds))], rng.uniform(0.15, 1))
            for frame, k in np.argwhere(draws <= max(_SHARE_DAMAGED, draws.min())).tolist()
        }
        corrupted_cases.append(CorruptedCase(case, damage, int(rng.integers(2**32))))
    return corrupted_cases
