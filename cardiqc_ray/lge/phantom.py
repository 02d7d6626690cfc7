"""The phantom heart in phase-sensitive late enhancement, with an infarct of known size."""

import math

import cv2
import numpy as np

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Stack
from cardiqc_ray.lge.tissues import Tissue, TissueMap
from cardiqc_ray.phantom.heart import Heart

_ZERO, _RANGE = 2048, 0.9


def late_enhancement(
    heart: Heart, share: float = 0, depth: float = 1, angle: float = 0, brightness: float = 1.1
) -> tuple[Stack, TissueMap]:
    """The slices that hold the ventricle. A sector of `share` of the wall's way round is infarct, to `depth` of it.

    Its middle lies `angle` radians from the column axis towards the row axis. Blood has a `brightness` of 1.
    """
    cine, labels = heart.render()
    pixels, labels = cine.pixels[0, 1:-1].astype(np.float32), LabelMap(labels.values[0, 1:-1])
    row, column = np.argwhere(labels.ventricle.any(0)).mean(0)
    rows, columns = np.indices(heart.shape)
    offsets = (columns - column + 1j * (rows - row)) * np.exp(-1j * angle)
    inner, outer = (np.sqrt(own.sum((1, 2), keepdims=True) / math.pi) for own in (labels.cavity, labels.ventricle))
    within = (depth >= 1) | (np.abs(offsets) < inner + depth * (outer - inner))
    infarct = labels.myocardium & within & (np.abs(np.angle(offsets)) < math.pi * share)
    enhancement = brightness * np.median(pixels[labels.cavity]) - np.median(pixels[labels.myocardium])
    pixels += enhancement * np.stack([cv2.GaussianBlur(one.astype(np.float32), (0, 0), 0.6) for one in infarct])
    # Fluid hasn't recovered from the inversion, and lies below the air.
    pixels[:, np.hypot(rows - row - 48, columns - column - 22) < 15] -= 1100
    signed = _ZERO + _RANGE * pixels
    signed[:, :, :3] = 0  # The padding that aligning the slices leaves.
    values = np.select([infarct, labels.myocardium, labels.cavity], [Tissue.INFARCT, Tissue.HEALTHY, Tissue.CAVITY])
    return Stack(signed.astype(np.uint16)[None], cine.grid, (0,)), TissueMap(values.astype(np.uint8))
