"""The measures of a ventricle's parts: its wall in each AHA segment, and the fractal dimension of each slice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cardiqc_ray.archive.volumes.nifti import placement
from cardiqc_ray.cine.measures import fullest
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Grid, Phase, Row, Spacing
from cardiqc_ray.methods.fractal import fractal_dimensions, mean_and_apical_max
from cardiqc_ray.methods.segments import NAMES, find_landmarks, segment_means, segment_numbers
from cardiqc_ray.methods.stack_shape import base_comes_first, has_apical_third, is_sparse
from cardiqc_ray.methods.wall import find_wall, thickest_mm, thickness_mm


@dataclass(frozen=True)
class Regions:
    """`columns` of the stack's row, its rows of tables/segments, and the dimension of each slice at ED."""

    columns: Row
    segments: list[Row]
    fractal_dimensions: list[float | None]


def measure_regions(
    masks: Mapping[Phase, LabelMap],
    image: Array | None,
    grid: Grid,
    filled_in: tuple[int, ...],
    known: Sequence[float | None] = (),
) -> Regions:
    """`image` is the source's at ED, or in the single frame. Without it, the slices' dimensions are those `known`.

    The slices that were `filled_in` show no real border.
    """
    ed, spacing, base_first = fullest(masks), grid.spacing, base_comes_first(list(masks.values()))
    full, whole = masks[ed], not is_sparse(len(masks[ed]), spacing)
    walls = {
        phase: find_wall(labels.cavity, labels.myocardium, spacing or Spacing(1, 1, 1), base_first)
        for phase, labels in masks.items()
    }
    each = known if image is None else fractal_dimensions(image, full.cavity, full.myocardium, spacing)
    dimensions = [found if k in walls[ed].slices and k not in filled_in else None for k, found in enumerate(each)]
    mean, apical = mean_and_apical_max(dimensions, walls[ed].slices) if whole else (None, None)
    areas = full.ventricle.sum((1, 2))[:: 1 if base_first else -1]
    # Without the apex, thirds of the slices aren't the ventricle's thirds.
    in_thirds = has_apical_third(areas[areas > 0])
    apical = apical if in_thirds else None
    columns: Row = {"max_wall_mm": None, "fractal_dimension": mean, "fractal_dimension_apical_max": apical}
    segments: list[Row] = [{"segment": number, "name": name} for number, name in NAMES.items()]
    if spacing and whole:
        affine = placement(grid) if grid.nifti_header else None
        # The right ventricle shows the septum best when it is full, so ES takes ED's landmarks.
        landmarks = find_landmarks(
            walls[ed], full.right_ventricle, image, None if affine is None else affine[:3, 2::-1]
        )
        thickness = {phase: thickness_mm(wall) for phase, wall in walls.items()}
        columns["max_wall_mm"] = thickest_mm(thickness[ed])
        for phase, wall in walls.items() if in_thirds else ():
            means = segment_means(thickness[phase], segment_numbers(wall, landmarks))
            for row in segments:
                row["wall_ed_mm" if phase == ed else "wall_es_mm"] = means[row["segment"]]
    return Regions(columns, segments, dimensions)
