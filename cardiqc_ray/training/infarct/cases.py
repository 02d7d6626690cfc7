"""A late-enhancement stack together with its reference mask."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from cardiqc_ray.core.infarct import TissueMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.infarct.likeness import likeness
from cardiqc_ray.methods.infarct.preparation import laid_down


@dataclass(frozen=True)
class Exam:
    """One patient. `name` may give the diagnosis away, so it is only for messages and private files."""

    name: str
    pixels: Array
    aspect: float
    tissues: TissueMap

    @classmethod
    def of(cls, name: str, pixels: Array, aspect: float, tissues: TissueMap) -> "Exam":
        """In the standard orientation, in which the networks will meet new stacks too."""
        orientation, pixels, aspect = laid_down(pixels, aspect)
        return cls(name, pixels, aspect, TissueMap(orientation.apply(tissues.values)))

    @property
    def abnormal(self) -> bool:
        return bool(self.tissues.infarct.any())

    @cached_property
    def likeness(self) -> str:
        return likeness(self.pixels)

    @cached_property
    def key(self) -> str:
        """Stands for the patient in every split and order, and changes with anything that training reads."""
        content = self.pixels.astype("float32").tobytes() + self.tissues.values.tobytes()
        return hashlib.sha256(repr((self.pixels.shape, self.aspect)).encode() + content).hexdigest()[:16]
