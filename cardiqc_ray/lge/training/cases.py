"""A late-enhancement stack together with its reference mask."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiqc_ray.core.types import Array, Spacing
from cardiqc_ray.lge.preparation import laid_down
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.lge.training.likeness import alike, likeness
from cardiqc_ray.methods.stack_shape import MIN_SLICES


@dataclass(frozen=True)
class LgeCase:
    """One patient. `name` may give the diagnosis away, so it is only for messages and private files.

    `right_ventricle` is for the locator to learn. A case that `is_cine` stands in for late enhancement in training.
    `spacing` is the source's, whose rows and columns may since have been swapped.
    """

    name: str
    pixels: Array
    aspect: float
    tissues: TissueMap
    right_ventricle: Array | None = None
    is_cine: bool = False
    is_phantom: bool = False
    spacing: Spacing | None = None

    @classmethod
    def of(
        cls, name: str, pixels: Array, aspect: float, tissues: TissueMap, spacing: Spacing | None = None
    ) -> "LgeCase":
        """In the standard orientation, in which the networks will meet new stacks too."""
        orientation, pixels, aspect = laid_down(pixels, aspect)
        return cls(name, pixels, aspect, TissueMap(orientation.apply(tissues.values)), spacing=spacing)

    @cached_property
    def abnormal(self) -> bool:
        return bool(self.tissues.infarct.any())

    @cached_property
    def likeness(self) -> str:
        return likeness(self.pixels)

    @cached_property
    def _areas(self) -> list[list[int]]:
        return sorted(np.bincount(own.ravel())[1:].tolist() for own in self.tissues.values if own.any())

    def repeats(self, other: "LgeCase") -> bool:
        """The same images, or the same mask, as a cropped copy or another reconstruction of one scan has."""
        same_mask = len(self._areas) >= MIN_SLICES and self._areas == other._areas
        return same_mask or alike(self.likeness, other.likeness)

    @cached_property
    def key(self) -> str:
        """Stands for the patient in every split and order, and changes with anything that training reads."""
        content = self.pixels.astype("float32").tobytes() + self.tissues.values.tobytes()
        return hashlib.sha256(repr((self.pixels.shape, self.aspect)).encode() + content).hexdigest()[:16]


def diagnoses(exams: Iterable[LgeCase]) -> dict[str, str]:
    """From the masks, never from the names."""
    return {exam.key: "abnormal" if exam.abnormal else "normal" for exam in exams}
