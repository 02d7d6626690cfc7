"""The infarct in each of the 16 AHA segments."""

import math

import numpy as np

from cardiqc_ray.archive.volumes.nifti import placement
from cardiqc_ray.core.types import Array, Grid, Spacing
from cardiqc_ray.lge.flags import stops_short
from cardiqc_ray.lge.levels import Levels
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.rows import InfarctSegment, InfarctStack
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.methods.segments import NAMES, Insertions, Landmarks, find_landmarks, segment_means, segment_numbers
from cardiqc_ray.methods.stack_shape import base_comes_first, has_apical_third
from cardiqc_ray.methods.wall import Wall, along_rays, find_wall

# Shares need no spacing, but the landmarks are sought in mm. Without one, the ventricle is taken to be of usual size.
_USUAL_DIAMETER_MM = 65
_USUAL_SLICE_MM = 10
# An infarcted apex is often wide. A ventricle of this length has its apical third all the same.
_NEARLY_WHOLE_MM = 70
# The locator often finds only a part of the right ventricle. A narrower septum is far more often that than a true one.
_NARROWEST_SEPTUM_DEGREES = 90


def landmark_columns(image: Array, tissues: TissueMap, right_ventricle: Array | None, grid: Grid) -> InfarctStack:
    """Find the septum, its ends and the anterior wall. The stack's row keeps them, for a corrected mask to use."""
    landmarks = None
    if right_ventricle is not None:
        images = grey_levels(image, None)
        # Lung is told from belly by its darkness, and in a phase-sensitive image black is no lung.
        above_muscle = Levels.of(images, tissues).scaled(images, np.arange(len(images)))[0].clip(0)
        affine = placement(grid) if grid.nifti_header else None
        to_patient = None if affine is None else affine[:3, 2::-1]
        landmarks = find_landmarks(_wall(tissues, grid.spacing), right_ventricle, above_muscle, to_patient)
    return {
        "septum_degrees": math.degrees(landmarks.septum) if landmarks else None,
        "anterior_side": landmarks.anterior if landmarks else None,
        "basal_insertions_degrees": _degrees_if_whole(landmarks.basal) if landmarks else [],
        "mid_insertions_degrees": _degrees_if_whole(landmarks.mid) if landmarks else [],
    }


def segment_rows(tissues: TissueMap, spacing: Spacing | None, stack: InfarctStack) -> list[InfarctSegment]:
    """Measure each segment in percent, or as None if it can't be placed. `stack` has the `landmark_columns`.

    `infarct_percent` is of the segment's myocardium. `transmurality` is the share of the way from endocardium to
    epicardium that is infarct, averaged around the whole segment.
    """
    rows: list[InfarctSegment] = [
        {"segment": n, "name": name, "infarct_percent": None, "transmurality": None} for n, name in NAMES.items()
    ]
    septum, anterior = stack.get("septum_degrees"), stack.get("anterior_side")
    if septum is None or not tissues.cavity.any():
        return rows
    long = spacing and tissues.ventricle.any((1, 2)).sum() * spacing.slice >= _NEARLY_WHOLE_MM
    if stops_short(tissues, spacing) and not long:
        return rows
    wall = _wall(tissues, spacing)
    if not has_apical_third(tissues.ventricle.sum((1, 2))[wall.slices]):
        return rows
    basal, mid = (
        Insertions(*map(math.radians, degrees)) if degrees else None
        for degrees in (stack.get("basal_insertions_degrees"), stack.get("mid_insertions_degrees"))
    )
    numbers = segment_numbers(wall, Landmarks(math.radians(septum), anterior, basal, mid))
    (scar_mm, scar_area), (wall_mm, wall_area) = (
        _along(region, wall) for region in (tissues.infarct, tissues.myocardium)
    )
    depths = segment_means(np.where(wall.present, 100 * scar_mm / np.maximum(wall_mm, 1e-6), np.nan), numbers)
    for row in rows:
        rays = (numbers == row["segment"]) & wall.present
        if rays.any():
            share = float(100 * scar_area[rays].sum() / wall_area[rays].sum())
            row |= {"infarct_percent": share, "transmurality": depths[row["segment"]]}
    return rows


def _degrees_if_whole(insertions: Insertions | None) -> list[float]:
    """Return the insertion points in degrees, or nothing if they come from only a part of the right ventricle."""
    if insertions is None:
        return []
    first, second = map(math.degrees, insertions)
    return [first, second] if round(second - first, 6) >= _NARROWEST_SEPTUM_DEGREES else []


def _wall(tissues: TissueMap, spacing: Spacing | None) -> Wall:
    if spacing is None:
        roi = Roi.around(tissues.ventricle, 1)
        spacing = Spacing(_USUAL_SLICE_MM, _USUAL_DIAMETER_MM / roi.height, _USUAL_DIAMETER_MM / roi.width)
    return find_wall(tissues.cavity, tissues.myocardium, spacing, base_comes_first([tissues]))


def _along(region: Array, wall: Wall) -> Array:
    """Return each ray's (slice, ray) length in the region, and a number in proportion to the area that it sweeps."""
    sampled = (along_rays(region[k], centre, wall.spacing) for k, centre in zip(wall.slices, wall.centres, strict=True))
    return np.stack([(mm[1] - mm[0]) * np.stack([inside.sum(1), inside @ mm]) for inside, mm in sampled], 1)
