"""Applies presence to a stack: which slices of each phase are ventricle, and how much cavity each has at stake."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.presence.evidence import CAVITY_OF, FrameEvidence, ventricles_of
from cardiqc_ray.cine.presence.model import PRESENT, Presence, without_gaps
from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.types import Terms, Ventricle
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import slice_areas


@dataclass(frozen=True)
class Decision:
    """Each ventricle's presence in every slice of a frame, with the evidence and the terms that it came from."""

    evidence: FrameEvidence
    terms: dict[Ventricle, Terms]
    chances: dict[Ventricle, Array]

    @classmethod
    def by(cls, presence: Presence, evidence: FrameEvidence, terms: dict[Ventricle, Terms], stack: Prepared) -> Self:
        """Judge the slices that the networks saw. Any other is ventricle only between two that are."""
        chances = {ventricle: np.zeros(stack.images.shape[1]) for ventricle in terms}
        for ventricle, values in chances.items():
            values[evidence.indices] = presence.of(ventricle).chances(terms[ventricle])
            values[list(stack.missing_slices)] = 0
        return cls(evidence, terms, {ventricle: without_gaps(values) for ventricle, values in chances.items()})

    @property
    def present(self) -> dict[Ventricle, Array]:
        """Mark which of the slices that the networks saw are in each ventricle's mask."""
        return {ventricle: values[self.evidence.indices] >= PRESENT for ventricle, values in self.chances.items()}

    def columns(self, stack: Prepared, crops: Sequence[Crop], mask: LabelMap) -> list[CineSlice]:
        """Give each slice its presence and its candidate voxels. `mask` is the frame's, on the source's grid."""
        indices, voxels = self.evidence.indices, dict[Ventricle, Array]()
        voxels_per_pixel = np.prod(stack.native_shape) / np.prod(stack.images.shape[2:])
        scales = np.array([voxels_per_pixel * (crops[k].side / crops[k].size) ** 2 for k in indices])
        for ventricle in self.chances:
            outlined = np.zeros(len(mask))
            outlined[indices] = scales * slice_areas(self.evidence.candidates.region(CAVITY_OF[ventricle]))
            voxels[ventricle] = candidate_voxels(mask, ventricle, outlined)
        return _rows(self.chances, voxels)


def candidate_voxels(mask: LabelMap, ventricle: Ventricle, outlined: Array) -> Array:
    """Count the cavity that each slice has, or would have if it were ventricle.

    An empty slice has what the networks `outlined` there. That may be a fragment or nothing, so it has at least what
    the mask's nearest slices suggest: their mean in a gap, and beyond an end a cavity that goes on tapering.
    """
    cavity, drawn = slice_areas(mask.region(CAVITY_OF[ventricle])), slice_areas(mask.region(ventricle)) > 0
    if not drawn.any():
        return outlined
    suggested = np.interp(np.arange(len(mask)), np.flatnonzero(drawn), cavity[drawn])
    between = without_gaps(drawn)
    tapered = np.where(between, suggested, suggested**2 / max(cavity.max(), 1))
    return np.where(drawn, cavity, np.maximum(outlined, tapered))


def nothing_present(mask: LabelMap) -> list[CineSlice]:
    """Return the columns of a frame that the segmenter didn't look at."""
    zeros = dict.fromkeys(ventricles_of(mask.schema), np.zeros(len(mask)))
    return _rows(zeros, zeros)


def presence_of(rows: Sequence[CineSlice], ventricle: Ventricle) -> Array:
    """Read a ventricle's presence back from a frame's rows."""
    return np.array([row["lv_presence"] if ventricle == "left_ventricle" else row["rv_presence"] for row in rows])


def _rows(chances: Mapping[Ventricle, Array], voxels: Mapping[Ventricle, Array]) -> list[CineSlice]:
    def values(ventricle: Ventricle) -> list[tuple[float, int]]:
        return list(zip(chances[ventricle].tolist(), map(round, voxels[ventricle].tolist()), strict=True))

    rows = [CineSlice(lv_presence=chance, lv_candidate_voxels=count) for chance, count in values("left_ventricle")]
    if "right_ventricle" in chances:
        for row, (chance, count) in zip(rows, values("right_ventricle"), strict=True):
            row.update(CineSlice(rv_presence=chance, rv_candidate_voxels=count))
    return rows
