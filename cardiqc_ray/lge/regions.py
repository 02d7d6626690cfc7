"""Turns the networks' probabilities into masks of one ventricle and its tissues."""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.tissues import Tissue, TissueMap


def _main_piece(region: Array, weights: Array) -> Array:
    """Return the connected piece of a slice's `region` that holds most of `weights`, or nothing if none holds any."""
    count, pieces = cv2.connectedComponents(region.astype(np.uint8))
    masses = np.bincount(pieces[region], weights[region], minlength=count)
    return (pieces == masses.argmax()) & region


def main_pieces(probability: Array, threshold: float = 0.5) -> Array:
    """Mark the pixels above `threshold`, keeping in each slice only the connected piece with the most probability."""
    return np.stack([_main_piece(image > threshold, image) for image in probability])


def one_ventricle(probability: Array) -> Array:
    """Keep in each slice the piece that lies where most slices have one. A round stomach shows only in a few."""
    overall = probability.mean(0)
    core = overall * _main_piece(overall > overall.max() / 2, overall)
    return np.stack([_main_piece(image > probability.max() / 2, core) for image in probability])


def decode(probabilities: Array, infarct_above: float, ventricle_above: float = 0.5) -> TissueMap:
    """Label each pixel, from probabilities (slice, row, column, tissue) without the background.

    The wall's tissues vote together first, or a pixel unsure between them would go to the cavity.
    """
    cavity, healthy, infarct, no_reflow = np.moveaxis(probabilities, -1, 0)
    wall = healthy + infarct + no_reflow
    values = np.select(
        [cavity > wall, infarct + no_reflow <= infarct_above * wall, no_reflow > infarct],
        [Tissue.CAVITY, Tissue.HEALTHY, Tissue.NO_REFLOW],
        Tissue.INFARCT,
    )
    return TissueMap((values * main_pieces(cavity + wall, ventricle_above)).astype(np.uint8))


def agreement(regions: Array) -> float:
    """Return the Dice between two of the masks along the first axis, pooled over all pairs. Empty masks agree."""
    votes = regions.sum(0, dtype=float)
    total = (len(regions) - 1) * votes.sum()
    return float((votes * (votes - 1)).sum() / total) if total else 1.0
