"""The shape of a segmented ventricle along its stack: which end is the base, and whether the slices add up."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Spacing
from cardiqc_ray.methods.shapes import slice_areas

# Fewer slices, or slices further apart, sample the ventricle too thinly to add up to it.
MIN_SLICES = 3
MAX_SLICE_SPACING_MM = 20
# An end slice whose cavity is above this share of the largest has more ventricle beyond it.
APEX_SHARE = 0.5
# If the last slice's ventricle is above this share of the largest, the stack has no apical third.
_APICAL_THIRD_SHARE = 0.8
# An apex that is empty at ES moves the centroid towards the base, so a move that way counts only up to this limit.
_MAX_BASEWARD_SLICES = 0.3
# A slice has moved if it lies this far, as a share of the ventricle's radius, off the line through its neighbours.
_SHIFT_SHARE = 0.22
# A cavity that falls short of both its neighbours' by this share of the largest was mostly missed.
_GAP_SHARE = 0.3
PLAUSIBLE_MASS_G = 20, 400


def is_sparse(slices: int, spacing: Spacing | None) -> bool:
    """Return whether a stack has too few slices, or slices too far apart, for volumes."""
    return slices < MIN_SLICES or (spacing is not None and spacing.slice > MAX_SLICE_SPACING_MM)


def base_comes_first(phases: Sequence[LabelMap]) -> bool:
    """Return whether the stack runs from the base to the apex, given the masks of its phases.

    The centroid of each ventricle lies nearer to the base, and moves towards the apex as the heart empties. The left
    ventricle's centroid alone would mislead wherever the stack stops short of the apex.
    """
    phases = sorted(phases, key=lambda labels: -np.count_nonzero(labels.cavity))
    extremes = phases[0], phases[-1]
    left = np.array([slice_areas(labels.ventricle) for labels in extremes])
    right = np.array([slice_areas(labels.right_ventricle) for labels in extremes])
    if not len(drawn := np.flatnonzero(left.sum(0))):
        return True
    places = np.arange(left.shape[1]) - (drawn[0] + drawn[-1]) / 2
    centroids = [areas @ places / np.maximum(areas.sum(1), 1) for areas in (left, right)]
    moved = sum(
        centroid[1] - centroid[0]
        for centroid, areas in zip(centroids, (left, right), strict=True)
        if areas.any(1).all()
    )
    return bool(centroids[0][0] + centroids[1][0] <= max(moved, -_MAX_BASEWARD_SLICES))


def has_apical_third(areas: Array) -> bool:
    """Return whether the stack reaches the apical third, given the ventricle's area in each slice from the base on."""
    return bool(len(areas) and areas[-1] <= _APICAL_THIRD_SHARE * areas.max())


def bulk_comes_first(areas: Array) -> bool:
    """Return whether the ventricle's centroid lies in the first half of its slices, as it does if the base is first."""
    segmented = np.flatnonzero(areas)
    if not len(segmented):
        return True
    return bool(np.average(np.arange(len(areas)), weights=areas) <= (segmented[0] + segmented[-1]) / 2)


def lacks_wall(labels: LabelMap) -> bool:
    """Return whether a slice between the ventricle's ends has no wall, or no slice has one."""
    walled, inner = labels.myocardium.any((1, 2)), np.flatnonzero(labels.ventricle.any((1, 2)))[1:-1]
    return not (walled.any() and np.all(np.take(walled, inner)))


def has_gap(labels: LabelMap) -> bool:
    """Return whether a slice between the ventricle's ends is empty, or has much less cavity than both neighbours."""
    empty = (np.diff(np.flatnonzero(labels.ventricle.any((1, 2)))) > 1).any()
    areas = slice_areas(labels.cavity)
    shortfall = np.minimum(areas[:-2], areas[2:]) - areas[1:-1]
    return bool(empty or (shortfall > _GAP_SHARE * areas.max()).any())


def has_shifted_slice(labels: LabelMap) -> bool:
    """Return whether a large slice's centre lies off the line through its neighbours' centres."""
    areas = slice_areas(labels.ventricle)
    large = np.flatnonzero(areas > 0.3 * areas.max())
    centres = {int(k): np.argwhere(labels[int(k)].ventricle).mean(0) for k in large}
    return any(
        np.linalg.norm(centre - (centres[k - 1] + centres[k + 1]) / 2) > _SHIFT_SHARE * np.sqrt(areas.max() / np.pi)
        for k, centre in centres.items()
        if k - 1 in centres and k + 1 in centres
    )
