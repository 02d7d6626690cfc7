"""A 90% interval for EF, from how doubtful each slice is and how much EF would move if it were wrong."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from cardiqc_ray.core.types import Array, Phase, Row

TERMS = ("constant", "outline", "risky_slices", "missed_slices")


def variance_terms(slices: Sequence[Row]) -> dict[str, float]:
    """Parts of the variance of EF, in points², each up to a weight that training fits. From an exam's slices table."""
    terms = dict.fromkeys(TERMS, 0.0) | {"constant": 1.0}
    for rows, points in _points_of_ef(slices):
        risk, around = _column(rows, "risk"), np.pad(points, 1)
        # An empty slice that is ventricle after all would be about as large as its neighbour.
        missed = np.where(points, 0, np.maximum(around[:-2], around[2:]))
        terms["outline"] += float(points @ (1 - _column(rows, "expected_cavity_dice"))) ** 2
        terms["risky_slices"] += float(risk @ points**2)
        terms["missed_slices"] += float(risk @ missed**2)
    return terms


def _points_of_ef(slices: Sequence[Row]) -> list[tuple[list[Row], Array]]:
    """For ED and for ES: the rows, and how far EF would move without each slice's cavity.

    A voxel moves it by 100 · ESV / EDV² points at ED, and by 100 / EDV at ES.
    """
    phases = [[row for row in slices if row["phase"] == phase] for phase in (Phase.ED, Phase.ES)]
    ed, es = (_column(rows, "blood_voxels") + _column(rows, "trabeculae_voxels") for rows in phases)
    return list(zip(phases, (100 * ed * es.sum() / ed.sum() ** 2, 100 * es / ed.sum()), strict=True))


def _missing_reach(slices: Sequence[Row]) -> float:
    """A missing slice may be like either of its neighbours, or a tenth off the mean of the two."""
    return sum(
        abs(points[k - 1] - points[k + 1]) / 2 + points[k] / 10
        for rows, points in _points_of_ef(slices)
        for k in np.flatnonzero(_column(rows, "interpolated"))
    )


def _column(rows: Sequence[Row], name: str) -> Array:
    return np.array([row[name] for row in rows], float)


class EfInterval(BaseModel):
    """The interval reaches √(Σ weight · term) points to either side of EF."""

    weights: dict[str, float]

    def reach(self, terms: Row) -> float:
        return sum(weight * terms[name] for name, weight in self.weights.items()) ** 0.5

    def around(self, ef: float | None, slices: Sequence[Row]) -> Row:
        """`ef_low` and `ef_high`."""
        if ef is None:
            return {}
        reach = math.hypot(self.reach(variance_terms(slices)), _missing_reach(slices))
        return {"ef_low": max(ef - reach, min(ef, 0)), "ef_high": min(ef + reach, 100)}
