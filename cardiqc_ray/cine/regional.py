"""The measures of a ventricle's parts: its wall in each AHA segment, and the fractal dimension of each slice."""

from collections.abc import Mapping
from dataclasses import dataclass

from cardiqc_ray.archive.volumes.nifti import placement
from cardiqc_ray.cine.rows import CineStack, MaskedCine, WallSegment
from cardiqc_ray.core.types import Array, Phase, Spacing, fullest
from cardiqc_ray.core.verdicts import is_drawn
from cardiqc_ray.methods.fractal import fractal_dimensions, mean_and_apical_max
from cardiqc_ray.methods.segments import NAMES, Landmarks, find_landmarks, segment_means, segment_numbers
from cardiqc_ray.methods.shapes import slice_areas
from cardiqc_ray.methods.stack_shape import base_comes_first, has_apical_third, is_sparse, lacks_wall
from cardiqc_ray.methods.wall import Wall, find_wall, thickest_mm, thickness_mm


@dataclass(frozen=True)
class Regions:
    """A stack's regional `columns`, its rows of tables/segments, and the fractal dimension of each slice at ED.

    `segment_numbers` (slice, ray) places the rays of the wall at ED, and is 0 where their segment isn't known.
    """

    columns: CineStack
    segments: list[WallSegment]
    fractal_dimensions: list[float | None]
    walls: Mapping[Phase, Wall]
    segment_numbers: Array


def measure_regions(stack: MaskedCine) -> Regions:
    """Measure the wall and the fractal dimension. A corrected phase in which nobody drew the wall has neither."""
    masks, spacing, ed = stack.masks, stack.grid.spacing, fullest(stack.phases)
    base_first = base_comes_first(list(masks.values()))
    walls = {
        phase: find_wall(labels.cavity, labels.myocardium, spacing or Spacing(1, 1, 1), base_first)
        for phase, labels in masks.items()
    }
    without_wall = {phase for phase, labels in masks.items() if stack.corrected and lacks_wall(labels)}
    areas = slice_areas(masks[ed].ventricle)[:: 1 if base_first else -1]
    # Without the apex, thirds of the slices aren't the ventricle's thirds.
    in_thirds, whole = has_apical_third(areas[areas > 0]), not is_sparse(len(masks[ed]), spacing)
    dimensions, all_known = _slice_dimensions(stack, walls[ed])
    columns = CineStack(max_wall_mm=None, fractal_dimension=None, fractal_dimension_apical_max=None)
    if whole and ed not in without_wall:
        if all_known:
            columns["fractal_dimension"], apical = mean_and_apical_max(dimensions, walls[ed].slices)
            columns["fractal_dimension_apical_max"] = apical if in_thirds else None
        if spacing:
            columns["max_wall_mm"] = thickest_mm(thickness_mm(walls[ed]))
    measurable = [phase for phase in masks if spacing and whole and in_thirds and phase not in without_wall]
    landmarks = _landmarks(stack, walls[ed]) if measurable else None
    numbers = {phase: segment_numbers(wall, landmarks) for phase, wall in walls.items()}
    means = {phase: segment_means(thickness_mm(walls[phase]), numbers[phase]) for phase in measurable}
    at_ed, at_es = means.get(ed, {}), means.get(Phase.ES, {})
    segments = [
        WallSegment(segment=number, name=name, wall_ed_mm=at_ed.get(number), wall_es_mm=at_es.get(number))
        for number, name in NAMES.items()
    ]
    return Regions(columns, segments, dimensions, walls, numbers[ed])


def _slice_dimensions(stack: MaskedCine, wall: Wall) -> tuple[list[float | None], bool]:
    """Return each slice's fractal dimension at ED, and whether none was lost for lack of the images.

    Without the images, the slices that nobody redrew or moved keep the dimension that they had.
    """
    ed = fullest(stack.phases)
    labels, rows, image = stack.phases[ed].labels, stack.phases[ed].slices, stack.image(ed)
    if image is None:
        lost = [index for index, row in enumerate(rows) if row.get("moved") or is_drawn(row)]
        found = [None if index in lost else row.get("fractal_dimension") for index, row in enumerate(rows)]
    else:
        lost, found = [], list(fractal_dimensions(image, labels.cavity, labels.myocardium, stack.grid.spacing))
    # A slice that was filled in shows no real border.
    real = {index for index in wall.slices if not rows[index].get("interpolated")}
    return [value if index in real else None for index, value in enumerate(found)], not labels.cavity[lost].any()


def _landmarks(stack: MaskedCine, at_ed: Wall) -> Landmarks | None:
    """Find the septum and the anterior wall. The right ventricle shows them best when it is full, so ES takes ED's."""
    ed, to_patient = fullest(stack.phases), placement(stack.grid) if stack.grid.nifti_header else None
    right_ventricle, image = stack.masks[ed].right_ventricle, stack.image(ed)
    return find_landmarks(at_ed, right_ventricle, image, None if to_patient is None else to_patient[:3, 2::-1])
