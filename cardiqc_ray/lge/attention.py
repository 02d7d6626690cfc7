"""Measures whether Grad-CAM looks where it should."""

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.tissues import Classification


def share_inside(classification: Classification, region: Array) -> tuple[float | None, float | None]:
    """Return the share of the map that lies in `region`, and the share of an even map over the network's view."""
    total = float(classification.attention.sum())
    if not (total > 0 and region.any()):
        return None, None
    return float(classification.attention[region].sum()) / total, float(np.mean(region[classification.shown]))
