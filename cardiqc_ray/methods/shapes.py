"""Sizes and overlaps of regions. A region is a boolean array."""

import cv2
import numpy as np
from scipy import ndimage

from cardiqc_ray.core.labels import LEFT_VENTRICLE, Label, LabelMap, LabelSchema
from cardiqc_ray.core.types import Array, Box

_CLOSED_RING_SHARE = 0.95
_STRAY_SHARE = 0.2
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def slice_areas(region: Array) -> Array:
    """Count a region's pixels (slice, row, column) in each slice."""
    # A slice at a time, because NumPy counts along axes without vector instructions.
    return np.array([np.count_nonzero(in_slice) for in_slice in region], int)


def dice(first: Array, second: Array) -> float:
    """Return the Dice score, 2 |A ∩ B| / (|A| + |B|). Two empty regions agree, and score 1."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def expected_dice(probability: Array, region: Array) -> float:
    """Return the Dice that `region` would score if each pixel belonged to the truth with the given probability."""
    return float((2 * probability[region].sum() + 1) / (probability.sum() + region.sum() + 1))


def bounds(region: Array) -> Box | None:
    """Return a region's bounding box, or None if it is empty."""
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    return Box(left + width / 2, top + height / 2, width, height) if width else None


def box_iou(first: Box | None, second: Box | None) -> float:
    if not (first and second):
        return 0.0
    width = min(first.width, second.width, (first.width + second.width) / 2 - abs(first.x - second.x))
    height = min(first.height, second.height, (first.height + second.height) / 2 - abs(first.y - second.y))
    shared = max(width, 0) * max(height, 0)
    return shared / (first.area + second.area - shared)


def ring_closure(labels: LabelMap) -> float:
    """Return the share of the cavity's border that is myocardium. It is 1 for a closed ring, or without a cavity."""
    cavity, myocardium = labels.cavity, labels.myocardium
    outside = ~cavity
    borders = [np.roll(cavity, shift, axis) & outside for axis in (-2, -1) for shift in (-1, 1)]
    length = sum(np.count_nonzero(border) for border in borders)
    return float(sum(np.count_nonzero(border & myocardium) for border in borders) / length) if length else 1.0


def is_open(labels: LabelMap) -> bool:
    return ring_closure(labels) < _CLOSED_RING_SHARE


def opening(labels: LabelMap) -> Array:
    """Return the pixels around the part of a slice's cavity that no myocardium borders."""
    bare = cv2.dilate(labels.cavity.astype(np.uint8), _CROSS) & ~labels.ventricle
    return cv2.dilate(bare, _CROSS, iterations=3) > 0


def roundness(region: Array) -> float:
    """Return 4π · area / perimeter² of the outer contour: near 0.9 for a disc of pixels, and less for other shapes."""
    contours, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    perimeter = sum(cv2.arcLength(contour, True) for contour in contours)
    return 4 * np.pi * sum(map(cv2.contourArea, contours)) / perimeter**2 if perimeter else 0.0


def decode(probabilities: Array, schema: LabelSchema = LEFT_VENTRICLE) -> LabelMap:
    """Turn probabilities (row, column, label) into labels, keeping only the largest connected left ventricle.

    Cavity and trabeculae vote together first, or a pixel unsure between the two would go to the wall.
    The right ventricle may be in pieces, as its inlet and its outflow tract are.
    """
    compact, blood, trabeculae = (
        schema.probability(name, probabilities, -1) for name in ("wall", "blood", "trabeculae")
    )
    inside = blood + trabeculae
    values = np.uint8(Label.CAVITY) + (trabeculae > blood)
    values[compact > inside] = Label.COMPACT
    ventricle = compact + inside > 0.5
    count, pieces = cv2.connectedComponents(ventricle.view(np.uint8))
    if count > 2:
        ventricle = pieces == np.bincount(pieces[ventricle]).argmax()
    values *= ventricle
    if "right_ventricle" in schema:
        right = schema.probability("right_ventricle", probabilities, -1)
        values[~ventricle & (right > 0.5 * (1 - compact - inside)) & (right > compact + inside)] = Label.RIGHT_VENTRICLE
    return LabelMap(values, schema)


def stray_pieces(region: Array) -> Array:
    """Return the connected pieces of a region (slice, row, column) that are much smaller than its largest.

    A larger piece stays: it is more likely the rest of the ventricle, beyond a slice that failed, than an atrium.
    """
    pieces, count = ndimage.label(region)
    if count < 2:
        return np.zeros_like(region)
    sizes = np.bincount(pieces[region])
    return region & (sizes < _STRAY_SHARE * sizes.max())[pieces]


def between(first: Array, second: Array) -> Array:
    """Interpolate the region halfway between two others, by their signed distances. It is empty if either is."""
    if not (first.any() and second.any()):
        return np.zeros_like(first)
    depths = (
        ndimage.distance_transform_edt(region) - ndimage.distance_transform_edt(~region) for region in (first, second)
    )
    return np.add(*depths) > 0
