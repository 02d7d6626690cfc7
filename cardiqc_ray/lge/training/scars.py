"""Paints infarcts of any size and depth into a wall. Intensities are levels: healthy muscle is 0, and blood 1."""

import math

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.phantom.heart import smooth_field


def with_scar(levels: Array, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Paint a scar into crops centred on the ventricle (slice, size, size), and into their tissues' `shares`.

    The shares lack the background, so their channels are cavity, healthy, infarct and no-reflow. The scar spreads from
    the endocardium over a sector, and drifts and narrows from one slice to the next.
    """
    levels, shares, size = levels.copy(), shares.copy(), levels.shape[-1]
    offsets = np.arange(size, dtype=np.float32) - (size - 1) / 2
    angles = np.arctan2(offsets[:, None], offsets)
    angle, half_angle = rng.uniform(-math.pi, math.pi), math.radians(rng.uniform(20, 105))
    deepest, scar_level = rng.uniform(0.35, 1.7), 1.1 * math.exp(rng.normal(0, 0.27))
    widest_slice, length = rng.uniform(-1, len(levels)), rng.uniform(2, 9)
    no_reflow_depth = rng.uniform(0.3, 0.7) if deepest > 0.9 and rng.random() < 0.45 else 0
    for k, (image, tissues) in enumerate(zip(levels, shares, strict=True)):
        angle += rng.normal(0, 0.15)
        cavity, wall = tissues[..., 0], tissues[..., 1:].sum(-1)
        width = half_angle * (1 - ((k - widest_slice) / length) ** 2) * math.exp(rng.normal(0, 0.15))
        if width < 0.2 or cavity.max() < 0.5 or wall.max() < 0.5:
            continue
        off_centre = np.abs((angles - angle + math.pi) % (2 * math.pi) - math.pi) / width
        # How far each pixel lies within the scar's outer edge, in thicknesses of the wall.
        within = deepest * (1 - off_centre**3) * (1 + 0.2 * smooth_field(image.shape, 7, rng)) - _depths(cavity, wall)
        scar = (4 * within + 0.5).clip(0, 1) * (off_centre < 1)
        core = (
            (6 * (within - (1 - no_reflow_depth) * deepest - off_centre) + 0.5).clip(0, 1)
            * tissues[..., 1]
            * bool(no_reflow_depth)
        )
        texture = 1 + 0.13 * smooth_field(image.shape, 12, rng)
        target = cavity + (1 - cavity) * scar_level * texture + core * (rng.uniform(-0.1, 0.4) - scar_level * texture)
        # It reaches a little into the blood, so that no dark line is left to show where the endocardium is.
        weight = cv2.GaussianBlur(
            scar * np.maximum(wall, cavity * cv2.dilate(wall, np.ones((3, 3)))), (0, 0), rng.uniform(0.6, 1.2)
        )
        image += weight * cv2.GaussianBlur(target - image, (0, 0), 0.9)
        infarct = tissues[..., 1] * scar
        tissues[..., 1] -= infarct
        tissues[..., 2] += infarct - np.minimum(core, infarct)
        tissues[..., 3] += np.minimum(core, infarct)
    return levels, shares


def _depths(cavity: Array, wall: Array) -> Array:
    """Return each pixel's depth in the wall: 0 at the endocardium and within, and 1 at the epicardium and beyond."""
    inner, outer = (
        (cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3) - 0.5).clip(0)
        for region in (cavity < 0.5, cavity + wall > 0.5)
    )
    return inner / np.maximum(inner + outer, 1e-3)
