"""What the values of a mask mean. Code asks for a region by its name, and never compares label numbers."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from operator import add, or_
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from cardiqc_ray.core.types import Array

if TYPE_CHECKING:
    from torch import Tensor

Probabilities = TypeVar("Probabilities", Array, "Tensor")


class Label(IntEnum):
    """The classes of a cine's mask. A run stores the right ventricle in a separate file from the left."""

    BACKGROUND = 0
    COMPACT = 1
    CAVITY = 2
    TRABECULAE = 3
    RIGHT_VENTRICLE = 4


@dataclass(frozen=True)
class LabelSchema:
    """The values that make up each named region. Regions may overlap, and 0 is the background.

    A network that was trained with the schema has one output channel for each value.
    """

    regions: dict[str, tuple[int, ...]]

    @property
    def classes(self) -> int:
        return 1 + max(map(max, self.regions.values()))

    def __contains__(self, region: str) -> bool:
        return region in self.regions

    def mask(self, region: str, values: Array) -> Array:
        return reduce(or_, (values == value for value in self.regions[region]))

    def probability(self, region: str, classes: Probabilities, axis: int) -> Probabilities:
        """Sum a region's probability, from an array or a tensor that has each class's probability along `axis`."""
        indices: list[tuple[slice | int, ...]] = [
            (*[slice(None)] * (axis % classes.ndim), value) for value in self.regions[region]
        ]
        return reduce(add, (classes[index] for index in indices))


# The cavity is all that the wall, the compact myocardium, encloses.
LEFT_VENTRICLE = LabelSchema(
    {"left_ventricle": (1, 2, 3), "wall": (1,), "cavity": (2, 3), "blood": (2,), "trabeculae": (3,)}
)
BOTH_VENTRICLES = LabelSchema(LEFT_VENTRICLE.regions | {"right_ventricle": (4,)})


@dataclass(frozen=True)
class LabelMap:
    """A mask: labels on an image's grid. It is a separate type from an image, so that nobody interpolates it."""

    values: Array
    schema: LabelSchema = BOTH_VENTRICLES

    def __getitem__(self, slices: int | Array) -> Self:
        return type(self)(self.values[slices], self.schema)

    def __len__(self) -> int:
        return len(self.values)

    def region(self, name: str) -> Array:
        return self.schema.mask(name, self.values)

    def count(self, *labels: Label) -> int:
        # Compare with the plain value, because NumPy would widen every byte to 64 bits for the enum.
        return sum(int(np.count_nonzero(self.values == label.value)) for label in labels)

    @property
    def ventricle(self) -> Array:
        """The left ventricle, with its wall."""
        return self.region("left_ventricle")

    @property
    def myocardium(self) -> Array:
        return self.region("wall")

    @property
    def cavity(self) -> Array:
        return self.region("cavity")

    @property
    def right_ventricle(self) -> Array:
        """The right ventricle's cavity. It is empty under a schema that has none."""
        return self.region("right_ventricle") if "right_ventricle" in self.schema else np.zeros_like(self.values, bool)

    def only(self, labels: Collection[Label]) -> Self:
        """Return a copy in which all other labels are background."""
        table = np.array([label if label in labels else Label.BACKGROUND for label in Label], np.uint8)
        return type(self)(table[self.values], self.schema)
