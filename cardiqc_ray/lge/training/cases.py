"""A labelled late-enhancement stack: a patient's images together with their reference mask."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiqc_ray.core.types import Array, Spacing
from cardiqc_ray.lge.preparation import in_standard_orientation
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.lge.training.likeness import likeness
from cardiqc_ray.methods.stack_shape import MIN_SLICES


@dataclass(frozen=True)
class LgeCase:
    """One patient's stack and mask. `name` may give the diagnosis away, so it is only for messages and private files.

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
        """Make a case in the standard orientation, in which the networks will meet new stacks too."""
        orientation, pixels, aspect = in_standard_orientation(pixels, aspect)
        return cls(name, pixels, aspect, TissueMap(orientation.apply(tissues.values)), spacing=spacing)

    @cached_property
    def abnormal(self) -> bool:
        return bool(self.tissues.infarct.any())

    @cached_property
    def likeness(self) -> str:
        return likeness(self.pixels)

    @property
    def patient(self) -> str:
        return self.key

    @property
    def exact_marks(self) -> list[str]:
        """List the mask's areas, which a cropped copy or another reconstruction of the scan has too.

        The areas of a few slices could be another patient's by chance, so they don't count.
        """
        areas = sorted(np.bincount(values.ravel())[1:].tolist() for values in self.tissues.values if values.any())
        return [repr(areas)] if len(areas) >= MIN_SLICES else []

    @cached_property
    def key(self) -> str:
        """Hash everything that training reads. The hash stands for the patient in every split and order."""
        content = self.pixels.astype("float32").tobytes() + self.tissues.values.tobytes()
        return hashlib.sha256(repr((self.pixels.shape, self.aspect)).encode() + content).hexdigest()[:16]


def diagnoses(exams: Iterable[LgeCase]) -> dict[str, str]:
    """Map each patient's key to normal or abnormal, by the mask and never by the name."""
    return {exam.key: "abnormal" if exam.abnormal else "normal" for exam in exams}
