"""What the networks' probabilities and the crops' pixels show of each ventricle in the slices of one frame."""

from dataclasses import dataclass
from typing import Self, get_args

import numpy as np

from cardiqc_ray.cine.masks import CropSegmentation
from cardiqc_ray.cine.types import Ventricle
from cardiqc_ray.core.labels import LabelMap, LabelSchema
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.shapes import ring_closure, slice_areas

CAVITY_OF: dict[Ventricle, str] = {"left_ventricle": "cavity", "right_ventricle": "right_ventricle"}


def ventricles_of(schema: LabelSchema) -> list[Ventricle]:
    """List the ventricles that networks with this schema know."""
    return [ventricle for ventricle in get_args(Ventricle) if ventricle in schema]


@dataclass(frozen=True)
class VentricleEvidence:
    """One ventricle in each slice of a frame.

    `peak` is the highest probability of any pixel, and `confidence` that of a typical pixel of the ventricle. `area`
    and `cavity` are expected areas, in the crop's pixels. The rest describes the outline that the slice has if it is
    ventricle: the share of its cavity that is `dark`, and of its area that the slice before or after it has too.
    """

    peak: Array
    confidence: Array
    area: Array
    cavity: Array
    dark: Array
    shared_before: Array
    shared_after: Array


@dataclass(frozen=True)
class FrameEvidence:
    """The slices of a frame that the networks saw, whose places in the stack are `indices`.

    `candidates` has the outline of each slice if it is ventricle. Of the left ventricle's, `bright_wall` is the share
    of the wall that looks like blood, and `opening` the share of the cavity's border that has no wall.
    """

    indices: list[int]
    candidates: LabelMap
    ventricles: dict[Ventricle, VentricleEvidence]
    bright_wall: Array
    opening: Array

    @classmethod
    def of(cls, raw: CropSegmentation, pixels: dict[int, Array]) -> Self:
        """Gather the evidence from a frame's segmentation, and from its crops' `pixels` by their slice's index."""
        labels = raw.labels
        everywhere = dict.fromkeys(ventricles_of(labels.schema), np.ones(len(labels), bool))
        candidates = raw.where_present(everywhere).labels
        bright, dark = _bright_and_dark(np.stack(list(pixels.values())), labels)
        ventricles = {ventricle: _ventricle_evidence(ventricle, raw, candidates, dark) for ventricle in everywhere}
        walled = labels.myocardium.any()
        opening = np.array([1 - ring_closure(candidates[k]) if walled else 0 for k in range(len(labels))])
        return cls(list(pixels), candidates, ventricles, _share(bright, candidates.myocardium), opening)


def _ventricle_evidence(
    ventricle: Ventricle, raw: CropSegmentation, candidates: LabelMap, dark: Array
) -> VentricleEvidence:
    whole, cavity = (
        candidates.schema.probability(region, raw.probabilities, -1) for region in (ventricle, CAVITY_OF[ventricle])
    )
    area, outline = whole.sum((1, 2)).clip(1e-6), candidates.region(ventricle)
    around = np.pad(outline, ((1, 1), (0, 0), (0, 0)))
    return VentricleEvidence(
        peak=whole.max((1, 2)),
        confidence=np.square(whole).sum((1, 2)) / area,
        area=area,
        cavity=cavity.sum((1, 2)).clip(1e-6),
        dark=_share(dark, candidates.region(CAVITY_OF[ventricle])),
        shared_before=_share(around[:-2], outline),
        shared_after=_share(around[2:], outline),
    )


def _bright_and_dark(crops: Array, labels: LabelMap) -> tuple[Array, Array]:
    """Part the pixels halfway between this frame's own blood and muscle. Without both, no pixel is either."""
    blood, muscle = crops[labels.region("blood")], crops[labels.myocardium]
    if not (blood.size and muscle.size):
        return np.zeros(crops.shape, bool), np.zeros(crops.shape, bool)
    halfway = (np.median(blood) + np.median(muscle)) / 2
    return crops > halfway, crops < halfway


def _share(part: Array, region: Array) -> Array:
    return slice_areas(part & region) / np.maximum(slice_areas(region), 1)
