"""Which axes of a stored array are space, and where they lie."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.types import Array

_MM_PER_UNIT = {
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer"), 0.001),
    **dict.fromkeys(("mm", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1000.0),
}


@dataclass(frozen=True)
class Axes:
    """The two or three `spatial` axes, their `affine` to LPS mm, and the time between frames, or 0 if unstated.

    They are `revised` if releases up to 0.3.0 read them differently: those took the first axes as space, in mm.
    """

    spatial: tuple[int, ...]
    affine: Array
    frame_ms: float
    revised: bool

    @classmethod
    def of(cls, spatial: Sequence[int], steps: Array, origin: Array, revised: bool, frame_ms: float = 0) -> Self:
        """Place axes by their `steps` (axis, coordinate). A single plane gets a third axis of 1 mm at right angles."""
        affine = np.eye(4)
        affine[: len(origin), : len(spatial)], affine[: len(origin), 3] = steps.T, origin
        if len(spatial) == 2 and len(origin) == 3:
            normal = np.cross(*steps)
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        if not np.linalg.det(affine):
            raise BadInput("corrupt: its axes don't span a volume")
        return cls(tuple(spatial), affine, frame_ms, revised)

    def in_order(self, voxels: Array) -> Array:
        """Put an array's axes in the order x, y, z, and then the others."""
        moved = np.moveaxis(voxels, self.spatial, range(len(self.spatial)))
        return moved if len(self.spatial) == 3 else moved[:, :, None]


def mm_per_unit(unit: str) -> float:
    """Return the length of a named unit. Files that name none are in mm."""
    name = re.sub(r"met(?:re|er)s?$", "meter", unit.strip().lower()).replace("microns", "micron")
    if name.strip("?") in ("", "none", "unknown", "pixel", "pixels", "voxel", "voxels"):
        return 1
    if name not in _MM_PER_UNIT:
        raise BadInput("its unit of length isn't known: save it in mm, cm, m or um")
    return _MM_PER_UNIT[name]
