"""The published gate: a slice's quality from five features that are known before it is segmented."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cardiqc_ray.core.types import Array, Row

IN_MM2 = ("position", "lv_confidence", "lv_area", "cavity_confidence", "cavity_area")
IN_SHARES = ("position", "lv_confidence", "lv_area_share", "cavity_confidence", "cavity_area_share")


def table_of(rows: Sequence[Row], names: Sequence[str]) -> Array:
    return np.array([[row[name] for name in names] for row in rows], float)


@dataclass(frozen=True)
class PublishedGate:
    """Two classifiers: one takes areas in mm², and one, for stacks with no spacing, as shares of the image.

    Training data with no spacing gives only the second.
    """

    in_mm2: Any | None
    in_shares: Any

    def qualities(self, rows: Sequence[Row]) -> list[str]:
        qualities = self.in_shares.predict(table_of(rows, IN_SHARES)).astype(object)
        in_mm2 = table_of(rows, IN_MM2)
        if self.in_mm2 is not None and (known := np.isfinite(in_mm2).all(1)).any():
            qualities[known] = self.in_mm2.predict(in_mm2[known]).tolist()
        return qualities.tolist()


def reason(row: Row) -> str:
    if min(row["lv_confidence"], row["cavity_confidence"]) < 0.25:
        return "no ventricle with a cavity was detected"
    if min(row["lv_confidence"], row["cavity_confidence"]) < 0.7:
        return "the detector is unsure of the ventricle or its cavity"
    return "a ventricle of this size, at this height in the stack, is often poorly segmented"
