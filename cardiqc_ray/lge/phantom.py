"""Renders the phantom heart in phase-sensitive late enhancement, with an infarct of known size."""

import math

import cv2
import numpy as np

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Stack
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.phantom.heart import Heart

# A phase-sensitive image stores its signed signal in 12 bits, with zero in the middle.
_ZERO_SIGNAL_GREY = 2048
_GREYS_PER_SIGNAL = 0.9


def late_enhancement(
    heart: Heart, share: float = 0, depth: float = 1, angle: float = 0, brightness: float = 1.1
) -> tuple[Stack, TissueMap]:
    """Render the slices that hold the ventricle, and their mask.

    The infarct covers a `share` of the wall's circumference, to a `depth` that is a share of its thickness. Its middle
    lies `angle` radians from the column axis towards the row axis. Blood has a `brightness` of 1.
    """
    cine, labels = heart.render()
    pixels, labels = cine.pixels[0, 1:-1].astype(np.float32), LabelMap(labels.values[0, 1:-1])
    row, column = np.argwhere(labels.ventricle.any(0)).mean(0)
    rows, columns = np.indices(heart.shape)
    offsets = (columns - column + 1j * (rows - row)) * np.exp(-1j * angle)
    inner, outer = (
        np.sqrt(region.sum((1, 2), keepdims=True) / math.pi) for region in (labels.cavity, labels.ventricle)
    )
    within = (depth >= 1) | (np.abs(offsets) < inner + depth * (outer - inner))
    infarct = labels.myocardium & within & (np.abs(np.angle(offsets)) < math.pi * share)
    enhancement = brightness * np.median(pixels[labels.cavity]) - np.median(pixels[labels.myocardium])
    pixels += enhancement * np.stack([cv2.GaussianBlur(scar, (0, 0), 0.6) for scar in infarct.astype(np.float32)])
    # Fluid hasn't recovered from the inversion, and lies below the air.
    pixels[:, np.hypot(rows - row - 48, columns - column - 22) < 15] -= 1100
    signed = _ZERO_SIGNAL_GREY + _GREYS_PER_SIGNAL * pixels
    signed[:, :, :3] = 0  # The padding that aligning the slices leaves.
    values = np.select([infarct, labels.myocardium, labels.cavity], [Tissue.INFARCT, Tissue.HEALTHY, Tissue.CAVITY])
    return Stack(signed.astype(np.uint16)[None], cine.grid, (0,)), TissueMap(values.astype(np.uint8))
