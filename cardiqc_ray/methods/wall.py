"""The left ventricle's wall along rays from the middle of the cavity, and how thick it is.

There are 120 rays a slice. Where the wall leans over 45°, or the ring is open, its thickness isn't measured.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from cardiqc_ray.core.types import Array, Spacing

# Angles run from the column axis towards the row axis. Any flip or quarter turn maps these rays onto each other.
ANGLES = (np.arange(120) + 0.5) * 2 * np.pi / 120
_RAYS_PER_DEGREE = len(ANGLES) / 360
# The thickest wall is a mean over this arc, so that the foot of one papillary muscle doesn't decide it.
_THICKEST_OVER_DEGREES = 21
# Where the wall leans further from the long axis than this, a slice grazes it, and says little of its thickness.
_STEEPEST_DEGREES = 45
# A ring is whole if this share of its rays meet wall. The mask of a thin scar may have a small gap.
_CLOSED_FROM_SHARE = 0.9


@dataclass(frozen=True)
class Wall:
    """The wall's position along each ray, in the slices where it surrounds at least half of the cavity, base first.

    `slices` are their indices in the stack, and `centres` the cavity's (row, column) in each, in pixels.
    `inner` and `outer` (slice, ray) are the distances in mm to the endocardium and the epicardium.
    Where the ring is open, as at the outflow tract, `present` is false.
    """

    slices: Array
    centres: Array
    inner: Array
    outer: Array
    present: Array
    spacing: Spacing

    @property
    def closed(self) -> Array:
        """Which of the slices have a whole ring."""
        return self.present.mean(1) >= _CLOSED_FROM_SHARE

    def places_of(self, slices: list[int]) -> list[int]:
        """Find where slices of the stack stand in this wall's arrays."""
        return list(map(self.slices.tolist().index, slices))


def find_wall(cavity: Array, myocardium: Array, spacing: Spacing, base_first: bool) -> Wall:
    """Trace the wall along the rays, from the regions (slice, row, column) of the cavity and the myocardium."""
    slices = np.flatnonzero(cavity.any((1, 2)))[:: 1 if base_first else -1]
    centres = np.array([_centre(cavity[k]) for k in slices]).reshape(-1, 2)
    inner, across = (lengths_along_rays(region[slices], centres, spacing) for region in (cavity, myocardium))
    present = across > min(spacing.row, spacing.column) / 2
    walled = present.mean(1) >= 0.5
    return Wall(slices[walled], centres[walled], inner[walled], (inner + across)[walled], present[walled], spacing)


def along_rays(region: Array, centre: Array, spacing: Spacing) -> tuple[Array, Array]:
    """Sample one slice's region at even steps along each ray.

    The result is the samples (ray, step), from 0 to 1, and each step's distance from `centre` in mm.
    """
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    reach = np.abs(np.array([[top - 1, left - 1], [top + height, left + width]]) - centre).max(0) * spacing[1:]
    step = min(spacing.row, spacing.column) / 2
    distances = np.arange(step / 2, np.hypot(*reach) + step if width else 2 * step, step)
    rows = centre[0] + np.outer(np.sin(ANGLES), distances) / spacing.row
    columns = centre[1] + np.outer(np.cos(ANGLES), distances) / spacing.column
    values, across, down = (array.astype(np.float32) for array in (region, columns, rows))
    return cv2.remap(values, across, down, cv2.INTER_LINEAR), distances


def lengths_along_rays(regions: Array, centres: Array, spacing: Spacing) -> Array:
    """Return how many mm of each ray lie in each slice's region (slice, ray)."""
    sampled = (along_rays(region, centre, spacing) for region, centre in zip(regions, centres, strict=True))
    return np.array([inside.sum(1) * (mm[1] - mm[0]) for inside, mm in sampled]).reshape(-1, len(ANGLES))


def thickness_mm(wall: Wall) -> Array:
    """Return the wall's thickness (slice, ray) at right angles to it, with NaN where it can't be measured.

    A ray crosses the wall at a slant where the ventricle narrows towards the apex, or isn't round. Its length
    in the wall is shortened by the cosine of that slant, which comes from the surface halfway through the wall.
    """
    middle = gaussian_filter1d((wall.inner + wall.outer) / 2, 10 * _RAYS_PER_DEGREE, axis=1, mode="wrap")
    middle[middle == 0] = np.nan  # The rays miss a ragged outline on that side.
    around = (np.roll(middle, -1, 1) - np.roll(middle, 1, 1)) / (2 * (ANGLES[1] - ANGLES[0]) * middle)
    along = np.zeros_like(middle)
    if len(wall.slices) > 1:
        # Each radius is from its own slice's centre, so a slice that moved between breath-holds adds no slant.
        # An ellipsoid's squared radius is a parabola, whose slope coarse differences get right.
        along = np.gradient(middle**2, wall.slices * wall.spacing.slice, axis=0) / (2 * middle)
    measurable = wall.present & (np.abs(along) <= np.tan(np.radians(_STEEPEST_DEGREES)))
    return np.where(measurable, (wall.outer - wall.inner) / np.sqrt(1 + around**2 + along**2), np.nan)


def thickest_mm(thickness: Array) -> float | None:
    """Return the largest mean of `thickness_mm` over a short arc of any slice."""
    whole = np.isfinite(thickness)
    rays = round(_THICKEST_OVER_DEGREES * _RAYS_PER_DEGREE)
    means = uniform_filter1d(np.where(whole, thickness, 0), rays, axis=1, mode="wrap")
    return float(means.max()) if whole.any() else None


def _centre(region: Array) -> tuple[float, float]:
    moments = cv2.moments(region.astype(np.uint8), binaryImage=True)
    return moments["m01"] / moments["m00"], moments["m10"] / moments["m00"]
