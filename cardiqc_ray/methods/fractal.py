"""The fractal dimension of the endocardial border, which measures trabeculation (Captur et al. 2013).

The settings are those of its open successors, fracAnalyse and AutoFD: bicubic pixels of 0.25 mm, every box size from 2
pixels to 45% of the border's extent, and the best of four grids. Cavities under 1 cm² are left out.

It differs from them in two ways. Otsu's threshold separates blood from muscle, within 2 mm of our cavity, where they
use a level set. And the grids start a little outside the border, which brings a circle from 1.06 to 1.04 and lowers
hearts by about 0.035.
"""

from functools import lru_cache

import cv2
import numpy as np

from cardiqc_ray.core.types import Array, Spacing

_PIXEL_MM = 0.25
# An image without spacing is magnified by this factor instead.
_MAGNIFICATION = 4
# From here on, pixels are those of the magnified image.
_SMALLEST_BOX_PIXELS = 2
_LARGEST_BOX_SHARE = 0.45
# Grids start this share of the border's extent outside it, about halfway through a normal wall.
# From the border's very edge they fit it too well at large sizes, and give a circle 1.06.
_GRID_MARGIN_SHARE = 0.08
# The border is looked for this far into the wall, so that it is the image that draws it, and not the mask.
_SEARCH_INTO_WALL_PIXELS = 8
# A cavity under 1 cm² is mostly blur.
_SMALLEST_CAVITY_PIXELS = 1600


def box_counting_dimension(border: Array) -> float | None:
    """Return the slope of log(boxes that `border` touches) against log(1 / box size), or None for a tiny border.

    Every size counts, from 2 pixels to 45% of the border's extent. At each size a grid starts from each corner, and the
    grid that needs the fewest boxes is taken. So a flip or a quarter turn changes nothing.
    """
    left, top, width, height = cv2.boundingRect(border.astype(np.uint8))
    sizes = np.arange(_SMALLEST_BOX_PIXELS, int(_LARGEST_BOX_SHARE * max(width, height)) + 1)
    if len(sizes) < 3:
        return None
    tight, margin = border[top : top + height, left : left + width], round(_GRID_MARGIN_SHARE * max(width, height))
    side = 32 * -(-(margin + max(width, height)) // 32)  # Rounded up, so that few sets of boxes serve all slices.
    views = np.zeros((side, side, 4), np.uint8)
    for k, view in enumerate((tight, tight[::-1], tight[:, ::-1], tight[::-1, ::-1])):
        views[margin : margin + height, margin : margin + width, k] = view
    corners, starts = _boxes(side)
    sums = cv2.integral(views).reshape(-1, 4).take(corners, axis=0)
    counts = np.add.reduceat(sums[0] + sums[1] > sums[2] + sums[3], starts, dtype=np.int32).min(1)
    return -float(np.polyfit(np.log(sizes), np.log(counts[: len(sizes)]), 1)[0])


@lru_cache(16)
def _boxes(side: int) -> tuple[Array, Array]:
    """List the boxes of every size that tile a square.

    The result is the indices of their four corners in the square's integral image, and the index of each size's first
    box.
    """
    corners = []
    for size in range(_SMALLEST_BOX_PIXELS, int(_LARGEST_BOX_SHARE * side) + 1):
        edges = np.append(np.arange(0, side, size), side)
        places = np.add.outer(edges * (side + 1), edges)
        corners.append(np.reshape([places[1:, 1:], places[:-1, :-1], places[1:, :-1], places[:-1, 1:]], (4, -1)))
    return np.hstack(corners), np.cumsum([0] + [of_one_size.shape[1] for of_one_size in corners[:-1]])


def blood_border(image: Array, cavity: Array, myocardium: Array, spacing: Spacing | None) -> Array | None:
    """Find where blood meets muscle in a magnified slice, by Otsu's threshold. Too small a cavity gives None."""
    left, top, width, height = cv2.boundingRect(cavity.astype(np.uint8))
    if not width:
        return None
    down, across = (spacing.row / _PIXEL_MM, spacing.column / _PIXEL_MM) if spacing else (_MAGNIFICATION,) * 2
    margin = 2 + int(np.ceil(_SEARCH_INTO_WALL_PIXELS / min(down, across)))
    around = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
    size = round(cavity[around].shape[1] * across), round(cavity[around].shape[0] * down)
    inside, ventricle = (
        cv2.resize(mask[around].astype(np.float32), size) > 0.5 for mask in (cavity, cavity | myocardium)
    )
    if np.count_nonzero(inside) < _SMALLEST_CAVITY_PIXELS:
        return None
    region = ventricle & (
        cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5) <= _SEARCH_INTO_WALL_PIXELS
    )
    values = cv2.resize(image[around].astype(np.float32), size, interpolation=cv2.INTER_CUBIC)[region]
    if not np.ptp(values):
        return None
    levels = (255 * (values - values.min()) / np.ptp(values)).astype(np.uint8)
    blood = np.zeros(region.shape, np.uint8)
    blood[region] = cv2.threshold(levels[None], 0, 1, cv2.THRESH_OTSU)[1][0]
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return blood > cv2.erode(blood, cross, borderValue=0)


def fractal_dimensions(volume: Array, cavity: Array, myocardium: Array, spacing: Spacing | None) -> list[float | None]:
    """Return the fractal dimension of each slice, or None for a slice that has too little cavity."""
    borders = (blood_border(*slice_arrays, spacing) for slice_arrays in zip(volume, cavity, myocardium, strict=True))
    return [None if border is None else box_counting_dimension(border) for border in borders]


def mean_and_apical_max(dimensions: list[float | None], ventricle: Array) -> tuple[float | None, float | None]:
    """Return the mean dimension of the ventricle's slices, and the largest in their apical third.

    `ventricle` holds the indices of those slices, from the base to the apex.
    """
    whole, apical = (
        [found for k in part if (found := dimensions[k]) is not None]
        for part in (ventricle, ventricle[max(2, round(2 * len(ventricle) / 3)) :])
    )
    return float(np.mean(whole)) if whole else None, max(apical, default=None)
