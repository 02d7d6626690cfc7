"""From the networks' probabilities to one ventricle, and to its tissues."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.tissues import Tissue, TissueMap


def heaviest(region: Array, weights: Array) -> Array:
    """The connected piece of a slice's `region` that holds most of `weights`, or none where no piece holds any."""
    count, pieces = cv2.connectedComponents(region.astype(np.uint8))
    masses = np.bincount(pieces[region], weights[region], minlength=count)
    return (pieces == masses.argmax()) & region


def one_ventricle(probability: Array) -> Array:
    """In each slice, the piece that lies where most slices have one. A round stomach shows only in a few."""
    overall = probability.mean(0)
    core = overall * heaviest(overall > overall.max() / 2, overall)
    return np.stack([heaviest(own > probability.max() / 2, core) for own in probability])


def decode(probabilities: Array, infarct_above: float, ventricle_above: float = 0.5) -> TissueMap:
    """From (slice, row, column, tissue) without the background.

    The wall's tissues vote together first, or a pixel unsure between them would go to the cavity.
    """
    cavity, healthy, infarct, no_reflow = np.moveaxis(probabilities, -1, 0)
    wall = healthy + infarct + no_reflow
    values = np.select(
        [cavity > wall, infarct + no_reflow <= infarct_above * wall, no_reflow > infarct],
        [Tissue.CAVITY, Tissue.HEALTHY, Tissue.NO_REFLOW],
        Tissue.INFARCT,
    )
    return TissueMap(
        (values * np.stack([heaviest(own > ventricle_above, own) for own in cavity + wall])).astype(np.uint8)
    )


def agreement(regions: Array) -> float:
    """The Dice between two of the regions along the first axis, pooled over all pairs. Empty ones agree."""
    votes = regions.sum(0, dtype=float)
    total = (len(regions) - 1) * votes.sum()
    return float((votes * (votes - 1)).sum() / total) if total else 1.0
