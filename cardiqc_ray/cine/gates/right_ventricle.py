"""The gate `rv_risk` gives the chance that the right ventricle's mask in a slice is unreliable."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.types import Array

# As for the left ventricle, a mask and an empty slice each have terms of their own.
_MASK_TERMS: dict[str, Callable[[CineSlice], float]] = {
    "doubt": lambda row: math.log(1.02 - row["expected_rv_dice"]),
    "view_disagreement": lambda row: math.log(1.02 - row["rv_view_agreement"]),
    "smallness": lambda row: -math.log(row["rv_relative_size"] + 0.02),
    "at_an_end": lambda row: not row["rv_interior"],
    "faintness": lambda row: -min(row["blood_contrast"], 3),
}
_EMPTY_SLICE_TERMS: dict[str, Callable[[CineSlice], float]] = {
    "empty": lambda row: 1,
    "empty_log_peak": lambda row: math.log(row["rv_peak_probability"] + 0.002),
    "empty_beside_ventricle": lambda row: row["rv_neighbour_size"] > 0,
    "empty_inside_ventricle": lambda row: row["rv_interior"],
}
TERMS = (*_MASK_TERMS, *_EMPTY_SLICE_TERMS)


def terms(rows: Sequence[CineSlice], names: Sequence[str] = TERMS) -> Array:
    tables = [_MASK_TERMS if row["rv_relative_size"] else _EMPTY_SLICE_TERMS for row in rows]
    values = [
        [table[name](row) if name in table else 0 for name in names] for row, table in zip(rows, tables, strict=True)
    ]
    return np.array(values, float).reshape(len(rows), len(names))


class RightGate(BaseModel):
    """A logistic regression, with a weight for each term by its name. A mask is rejected above `max_risk`."""

    weights: dict[str, float]
    intercept: float
    max_risk: float

    def judge(self, rows: Sequence[CineSlice]) -> list[CineSlice]:
        odds = terms(rows, list(self.weights)) @ list(self.weights.values()) + self.intercept
        return [{"rv_risk": risk, "rv_keep": risk <= self.max_risk} for risk in (1 / (1 + np.exp(-odds))).tolist()]
