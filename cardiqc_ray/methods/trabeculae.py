"""Tells trabeculae from blood by their intensity, where no expert has marked them.

Being dark isn't enough. The cavity's edge is blurred and its contour may lie a pixel into the wall, so even a smooth
cavity has a dark rim. That rim goes around the blood, whereas a trabecula dents it or is too thick to be blur.
"""

import cv2
import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Spacing

# Without this smoothing, single noisy pixels pass for muscle.
_SMOOTHING_PIXELS = 0.6
# These two are shares of the way from the wall's intensity to the blood's.
_MUSCLE_BELOW_SHARE = 0.5
_CLEAR_BLOOD_ABOVE_SHARE = 0.75
# A contour's error and the edge's blur are each up to a pixel, which is three pixels along a diagonal.
_WIDEST_RIM_PIXELS = 3
# Finer pixels are mostly interpolated, and their edges are no sharper.
_WIDEST_RIM_MM = 4
# The smoothing reads this far around the cavity.
_MARGIN_PIXELS = 3


def derive_trabeculae(volume: Array, labels: LabelMap, spacing: Spacing | None = None) -> LabelMap:
    """Divide the cavity of each slice into blood and trabeculae, whatever it held. No other label changes.

    Muscle is the myocardium's median and blood the cavity's 75th percentile, so a slice without a wall, or whose blood
    isn't the brighter, has no trabeculae. The rule can't tell papillary muscle from trabeculae.
    """
    cavities, walls, values = labels.cavity, labels.myocardium, labels.values.copy()
    values[cavities] = Label.CAVITY
    rim_pixels = max(_WIDEST_RIM_PIXELS, _WIDEST_RIM_MM / np.sqrt(spacing.pixel_mm2) if spacing else 0)
    for image, cavity, wall, divided in zip(volume, cavities, walls, values, strict=True):
        if not (cavity.any() and wall.any()):
            continue
        muscle, blood = np.median(image[wall].astype(float)), np.percentile(image[cavity].astype(float), 75)
        if blood > muscle:
            around = _around(cavity)
            shares = (cv2.GaussianBlur(image[around].astype(float), (0, 0), _SMOOTHING_PIXELS) - muscle) / (
                blood - muscle
            )
            divided[around][_trabeculae(shares, cavity[around], rim_pixels)] = Label.TRABECULAE
    return LabelMap(values, labels.schema)


def _trabeculae(shares: Array, cavity: Array, rim_pixels: float) -> Array:
    """Find the dark pixels of the cavity's core, and those of its rim that lie between them and the wall.

    The core is all that the clear blood spans, and all that lies deeper than any rim.
    """
    dark, squared_depth = cavity & (shares < _MUSCLE_BELOW_SHARE), _squared_distance_to(~cavity)
    spanned = _convex_hull(cavity & (shares > _CLEAR_BLOOD_ABOVE_SHARE))
    core = (cavity & spanned) | (squared_depth > rim_pixels**2)
    if not (core & dark).any():
        return core & dark
    found = dark & (_squared_distance_to(core & dark) < _squared_distance_to(core & ~dark))
    return found & (squared_depth > _layers_of_wall(dark[~found], squared_depth[~found]) ** 2)


def _layers_of_wall(dark: Array, squared_depth: Array) -> int:
    """Count the cavity's outer layers that are mostly dark, given its pixels that aren't trabeculae.

    The contour lies that far into the wall, and does so behind the trabeculae too.
    """
    layers, count = np.ceil(np.sqrt(squared_depth)), 0
    while (layer := dark[layers == count + 1]).size and layer.mean() > 0.5:
        count += 1
    return count


def _around(region: Array) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    return (
        slice(max(top - _MARGIN_PIXELS, 0), top + height + _MARGIN_PIXELS),
        slice(max(left - _MARGIN_PIXELS, 0), left + width + _MARGIN_PIXELS),
    )


def _convex_hull(region: Array) -> Array:
    """Mark the pixels whose centres lie in a region's convex hull. OpenCV's filled polygon would change with a flip."""
    if not region.any():
        return region
    corners = cv2.convexHull(cv2.findNonZero(region.astype(np.uint8)))[:, 0]
    if len(corners) < 3:
        return region
    (x, y), (dx, dy) = (points.T[..., None, None] for points in (corners, np.roll(corners, -1, 0) - corners))
    rows, columns = np.arange(len(region), dtype=np.int32)[:, None], np.arange(region.shape[1], dtype=np.int32)
    return np.asarray((dx * (rows - y) >= dy * (columns - x)).all(0))


def _squared_distance_to(region: Array) -> Array:
    """Return whole numbers of squared pixels, so that equal distances compare equal."""
    return np.rint(cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) ** 2.0)
