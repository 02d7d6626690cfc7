"""The published gate predicts a slice's quality from five features that are known before it is segmented."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

import numpy as np

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.metrics import column

if TYPE_CHECKING:  # scikit-learn takes a worker seconds to import.
    from sklearn.pipeline import Pipeline

IN_MM2: Final = ("position", "lv_confidence", "lv_area", "cavity_confidence", "cavity_area")
IN_SHARES: Final = ("position", "lv_confidence", "lv_area_share", "cavity_confidence", "cavity_area_share")


def feature_matrix(rows: Sequence[CineSlice], names: Sequence[str]) -> Array:
    """Return the features (slice, feature). An unknown area is NaN."""
    return np.column_stack([column(rows, name).astype(float) for name in names])


@dataclass(frozen=True)
class PublishedGate:
    """The gate's two classifiers. The first takes areas in mm², and the second as shares of the image.

    The second judges stacks with no spacing. Training data with no spacing gives only the second.
    """

    in_mm2: "Pipeline | None"
    in_shares: "Pipeline"

    def qualities(self, rows: Sequence[CineSlice]) -> list[str]:
        qualities = self.in_shares.predict(feature_matrix(rows, IN_SHARES)).astype(object)
        in_mm2 = feature_matrix(rows, IN_MM2)
        if self.in_mm2 is not None and (known := np.isfinite(in_mm2).all(1)).any():
            qualities[known] = self.in_mm2.predict(in_mm2[known]).tolist()
        return qualities.tolist()


def reason(row: CineSlice) -> str:
    """Explain to a reader why a slice was called `low`."""
    if min(row["lv_confidence"], row["cavity_confidence"]) < 0.25:
        return "no ventricle with a cavity was detected"
    if min(row["lv_confidence"], row["cavity_confidence"]) < 0.7:
        return "the detector is unsure of the ventricle or its cavity"
    return "a ventricle of this size, at this height in the stack, is often poorly segmented"
