"""What the networks' probabilities and the crops' pixels show of each ventricle in the slices of one frame."""

from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
from scipy.special import expit, logit

from cardiqc_ray.cine.masks import CropSegmentation
from cardiqc_ray.cine.types import Ventricle
from cardiqc_ray.core.labels import LabelMap, LabelSchema
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.shapes import slice_areas

CAVITY_OF: dict[Ventricle, str] = {"left_ventricle": "cavity", "right_ventricle": "right_ventricle"}
# The networks' probabilities mean nothing closer to 0 or 1 than this.
_LEAST_PROBABILITY = 0.002


def log_odds(probability: Array) -> Array:
    return logit(probability.astype(float).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))


def ventricles_of(schema: LabelSchema) -> list[Ventricle]:
    """List the ventricles that networks with this schema know."""
    return [ventricle for ventricle in get_args(Ventricle) if ventricle in schema]


@dataclass(frozen=True)
class VentricleEvidence:
    """One ventricle in each slice of a frame.

    `peak` is the highest probability of any pixel, and `confidence` that of a typical pixel of the ventricle. `area`
    and `cavity` are expected areas, in the crop's pixels. `dark` is the share of the candidate's cavity that looks like
    muscle: a ventricle has trabeculae, and an atrium or the aorta has none.
    """

    peak: Array
    confidence: Array
    area: Array
    cavity: Array
    dark: Array


@dataclass(frozen=True)
class FrameEvidence:
    """The slices of a frame that the networks saw, whose places in the stack are `indices`.

    `candidates` has the outline of each slice if it is ventricle. `bright_wall` is the share of its wall that looks
    like blood, as where the networks close a ring that is open.
    """

    indices: list[int]
    candidates: LabelMap
    ventricles: dict[Ventricle, VentricleEvidence]
    bright_wall: Array

    @classmethod
    def of(cls, raw: CropSegmentation, pixels: dict[int, Array], sureness: Array) -> Self:
        """Gather the evidence from a frame's segmentation, and from its crops' `pixels` by their slice's index.

        `sureness` is that of each slice's `EnsembleOutput`. Presence was fitted on one fold at a time, and the mean of
        several folds looks less sure wherever their outlines differ. So their own log odds are averaged instead.
        """
        sure = expit(log_odds(sureness).mean(1))
        labels = raw.labels
        everywhere = dict.fromkeys(ventricles_of(labels.schema), np.ones(len(labels), bool))
        candidates = raw.where_present(everywhere).labels
        bright, dark = _bright_and_dark(np.stack(list(pixels.values())), labels)
        ventricles = {
            name: _ventricle_evidence(name, raw, candidates, dark, sure[:, k]) for k, name in enumerate(everywhere)
        }
        return cls(list(pixels), candidates, ventricles, _share(bright, candidates.myocardium))


def _ventricle_evidence(
    ventricle: Ventricle, raw: CropSegmentation, candidates: LabelMap, dark: Array, sureness: Array
) -> VentricleEvidence:
    whole, cavity = (
        candidates.schema.probability(region, raw.probabilities, -1) for region in (ventricle, CAVITY_OF[ventricle])
    )
    area = whole.sum((1, 2)).clip(1e-6)
    return VentricleEvidence(
        peak=sureness[:, 0],
        confidence=sureness[:, 1],
        area=area,
        cavity=cavity.sum((1, 2)).clip(1e-6),
        dark=_share(dark, candidates.region(CAVITY_OF[ventricle])),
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
