"""Measures how bright air, healthy muscle and blood are in each slice. As *levels*, muscle is 0 and blood is 1."""

from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.preparation import MIN_TISSUE_GREY
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.methods.contrast import may_be_phase_sensitive

_MIN_TISSUE_PIXELS = 15


@dataclass(frozen=True)
class Levels:
    """The grey values of air, of healthy muscle and of blood, each with one entry for each slice."""

    air: Array
    muscle: Array
    blood: Array

    @classmethod
    def of(cls, images: Array, tissues: TissueMap) -> "Levels":
        """Measure them in images of 0..255. A slice that shows too little of a tissue takes its neighbours' value."""
        muscle, blood = (
            _percentile_by_slice(images, tissues.region("healthy"), 40),
            _percentile_by_slice(images, tissues.cavity, 65),
        )
        blood = np.maximum(blood, muscle + max(0.5 * float(np.median(blood - muscle)), 1))
        if not may_be_phase_sensitive(images):
            return cls(np.zeros(len(images)), muscle, blood)
        return cls(np.array([*map(_air, images, muscle, blood)]), muscle, blood)

    def scaled(self, images: Array, slices: Array) -> tuple[Array, Array]:
        """Convert crops (slice, row, column) of these `slices` to levels. Also return each one's air (slice, 1, 1)."""
        air, muscle, blood = (
            grey[slices, None, None].astype(np.float32) for grey in (self.air, self.muscle, self.blood)
        )
        return (images - muscle) / (blood - muscle), (air - muscle) / (blood - muscle)


def _percentile_by_slice(images: Array, region: Array, percentile: float) -> Array:
    counts = region.sum((1, 2))
    known = np.flatnonzero(counts >= min(_MIN_TISSUE_PIXELS, max(counts.max(), 1)))
    values = [np.percentile(images[k][region[k]], percentile) for k in known]
    return np.interp(range(len(images)), known, values) if values else np.median(images, (1, 2))


def _air(image: Array, muscle: float, blood: float) -> float:
    """Return the commonest grey value that isn't clearly above the muscle's: the lungs, and the air around the body."""
    counts = np.bincount(
        image[(image > MIN_TISSUE_GREY) & (image < muscle + 0.15 * (blood - muscle))].round().astype(int)
    )
    return float(counts.argmax()) if counts.size else muscle
