"""A 90% interval for EF, from how doubtful each slice is and how much EF would move if it were wrong."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from cardiqc_ray.cine.rows import CineSlice, CineStack
from cardiqc_ray.core.types import Array, Phase

TERMS = ("constant", "outline", "risky_slices", "missed_slices")


def variance_terms(slices: Sequence[CineSlice]) -> dict[str, float]:
    """Compute the parts of the variance of an exam's EF, in points². Training fits a weight for each."""
    terms = dict.fromkeys(TERMS, 0.0) | {"constant": 1.0}
    for rows, points in _points_of_ef(slices):
        risk, around = np.array([row["risk"] for row in rows], float), np.pad(points, 1)
        # An empty slice that is ventricle after all would be about as large as its neighbour.
        missed = np.where(points, 0, np.maximum(around[:-2], around[2:]))
        terms["outline"] += float(points @ np.array([1 - row["expected_cavity_dice"] for row in rows], float)) ** 2
        terms["risky_slices"] += float(risk @ points**2)
        terms["missed_slices"] += float(risk @ missed**2)
    return terms


def _points_of_ef(slices: Sequence[CineSlice]) -> list[tuple[list[CineSlice], Array]]:
    """Return, for ED and for ES, the slices' rows and how far EF would move without each slice's cavity.

    A voxel moves it by 100 · ESV / EDV² points at ED, and by 100 / EDV at ES.
    """
    phases = [[row for row in slices if row["phase"] == phase] for phase in (Phase.ED, Phase.ES)]
    ed, es = (np.array([row["blood_voxels"] + row["trabeculae_voxels"] for row in rows], float) for rows in phases)
    return list(zip(phases, (100 * ed * es.sum() / ed.sum() ** 2, 100 * es / ed.sum()), strict=True))


def _missing_reach(slices: Sequence[CineSlice]) -> float:
    """Sum how far missing slices may move EF. One may be like either neighbour, or a tenth off the mean of the two."""
    return sum(
        abs(points[index - 1] - points[index + 1]) / 2 + points[index] / 10
        for rows, points in _points_of_ef(slices)
        for index, row in enumerate(rows)
        if row.get("interpolated")
    )


class EfInterval(BaseModel):
    """An interval that reaches √(Σ weight · term) points to either side of EF."""

    weights: dict[str, float]

    def reach(self, terms: Mapping[str, float]) -> float:
        return sum(weight * terms[name] for name, weight in self.weights.items()) ** 0.5

    def around(self, ef: float | None, slices: Sequence[CineSlice]) -> CineStack:
        """Return `ef_low` and `ef_high`, or neither for a stack with no EF."""
        if ef is None:
            return CineStack()
        reach = math.hypot(self.reach(variance_terms(slices)), _missing_reach(slices))
        return CineStack(ef_low=max(ef - reach, min(ef, 0)), ef_high=min(ef + reach, 100))
