"""A cine's measures from its masks, whether those are the model's, a reviewer's or a reference.

All are summed on the source's grid. What can't be known is None. Measures that follow from these are in derived.py.
"""

from collections.abc import Mapping

import numpy as np

from cardiqc_ray.cine.curves import measure_curves
from cardiqc_ray.cine.flags import stack_flags
from cardiqc_ray.cine.regional import Regions, measure_regions
from cardiqc_ray.cine.rows import CURVES, SEGMENTS, STRAIN, CineRows, CineSlice, CineStack, MaskedCine, WallSegment
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.cine.strain import Motion, measure_motion
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.masked_stack import RIGHT, StackRows
from cardiqc_ray.core.rows import all_null
from cardiqc_ray.core.types import MUSCLE_G_PER_ML, Array, Phase, Spacing, fullest
from cardiqc_ray.core.verdicts import is_drawn
from cardiqc_ray.methods.stack_shape import is_sparse, lacks_wall

LVNC_TV_PERCENT = 27.4
# Where a person has drawn the left ventricle, the model's doubts about that slice no longer count.
_NO_DOUBT = CineSlice(stray_share=0.0, screened_out=False)


def measure_stack(settings: CineSettings, stack: MaskedCine) -> CineRows:
    """Measure a stack: its volumes, EF, mass, wall, strain and curves, and the flags they raise."""
    regions = measure_regions(stack)
    motion = measure_motion(stack, regions)
    slices = [row for phase in stack.phases for row in _slice_rows(stack, phase, regions, motion)]
    standing = [row | _NO_DOUBT if is_drawn(row) else row for row in slices]
    ed_or_still = stack.masks[fullest(stack.phases)]
    measures = measure_volumes(stack.masks, stack.grid.spacing) | regions.columns | motion.columns
    segments = [row | motion.segments.get(row["segment"], WallSegment()) for row in regions.segments]
    if stack.corrected and not ed_or_still.count(Label.TRABECULAE):
        measures["tv_percent"] = None  # The mask comes from an editor in which nobody marked them.
    if stack.corrected and lacks_wall(ed_or_still):
        measures |= {"mass_g": None, "tv_percent": None}
    if any(row.get("screened_out") for row in standing):
        # The published gate left some slices unsegmented, and a sum over the rest would pass for a small heart.
        measures, segments, motion = all_null(measures), [], Motion()
    columns = stack.columns | measures | _frame_numbers(stack)
    columns["lvnc"] = _is_lvnc(columns["tv_percent"]) if settings.has_expert_trabeculae else None
    columns["flags"] = stack_flags(stack, columns, standing)
    rates, curves = measure_curves(stack, columns, motion.cavity_areas)
    extra_rows = SEGMENTS.holding(segments) | STRAIN.holding(motion.points) | CURVES.holding(curves)
    return StackRows(columns | rates, slices, extra_rows, motion.animation)


def measure_volumes(masks: Mapping[Phase, LabelMap], spacing: Spacing | None) -> CineStack:
    """Sum both ventricles' volumes, EF, mass and TV%.

    Every slice counts, whatever its verdict: dropping the end slices would bias every volume.
    """
    ed_or_still = masks[fullest(masks)]
    too_few_slices = is_sparse(len(ed_or_still), spacing)

    def voxels(region: Array) -> int | None:
        # A phase with no cavity at all is one that the networks missed, not an empty heart.
        return None if too_few_slices else int(np.count_nonzero(region)) or None

    def ml(count: int | None, density: float = 1) -> float | None:
        return count * spacing.voxel_ml * density if count and spacing else None

    left = {phase: voxels(labels.cavity) for phase, labels in masks.items()}
    right = {phase: voxels(labels.right_ventricle) for phase, labels in masks.items()}
    return CineStack(
        edv_ml=ml(left.get(Phase.ED)),
        esv_ml=ml(left.get(Phase.ES)),
        ef_percent=ejection_fraction(left.get(Phase.ED), left.get(Phase.ES)),
        cavity_ml=ml(left.get(Phase.SINGLE)),
        rv_edv_ml=ml(right.get(Phase.ED)),
        rv_esv_ml=ml(right.get(Phase.ES)),
        rv_ef_percent=ejection_fraction(right.get(Phase.ED), right.get(Phase.ES)),
        rv_cavity_ml=ml(right.get(Phase.SINGLE)),
        mass_g=ml(voxels(ed_or_still.myocardium), MUSCLE_G_PER_ML),
        tv_percent=trabeculated_percent(ed_or_still),
    )


def ejection_fraction(ed_voxels: int | None, es_voxels: int | None) -> float | None:
    """EF is 100 · (EDV − ESV) / EDV. Counts of voxels give it even where their size isn't known."""
    return 100 * (ed_voxels - es_voxels) / ed_voxels if ed_voxels and es_voxels else None


def trabeculated_percent(labels: LabelMap) -> float | None:
    """TV% is 100 · trabeculae / (trabeculae + compact myocardium), or None where there is neither."""
    muscle = labels.count(Label.TRABECULAE, Label.COMPACT)
    return 100 * labels.count(Label.TRABECULAE) / muscle if muscle else None


def count_voxels(labels: LabelMap) -> CineSlice:
    """Count one slice's voxels. The measures over kept slices are summed from these, so a review can change them."""
    counts = CineSlice(
        compact_voxels=labels.count(Label.COMPACT),
        blood_voxels=labels.count(Label.CAVITY),
        trabeculae_voxels=labels.count(Label.TRABECULAE),
    )
    return counts | {"rv_voxels": labels.count(Label.RIGHT_VENTRICLE)} if RIGHT in labels.schema else counts


def _slice_rows(stack: MaskedCine, phase: Phase, regions: Regions, motion: Motion) -> list[CineSlice]:
    """Complete the rows of a phase's slices with what its mask shows. The model's verdicts stay as they were."""
    mask, rows = stack.phases[phase], []
    segmented = np.count_nonzero(mask.labels.ventricle, (1, 2)) > 0
    shifts, agreements = stack.columns.get("frame_shifts"), stack.columns.get("timing_agreements")
    for index, row in enumerate(mask.slices):
        measured = CineSlice(
            phase=phase,
            slice_index=index,
            frame=(mask.frame + shifts[index]) % (stack.columns["n_frames"] or 1) if shifts else mask.frame,
            segmented=bool(segmented[index]),
            interior=bool(segmented[:index].any() and segmented[index + 1 :].any()),
            segmented_neighbours=int(np.pad(segmented, 1)[[index, index + 2]].sum()),
            fractal_dimension=None if phase == Phase.ES else regions.fractal_dimensions[index],
            timing_agreement=agreements[index] if agreements else None,
            circumferential_percent=None,
            size_agreement=None,
        )
        rows.append(row | measured | motion.slices.get(index, CineSlice()) | count_voxels(mask.labels[index]))
        if is_drawn(row, RIGHT):
            rows[-1]["rv_keep"] = True
    return rows


def _frame_numbers(stack: MaskedCine) -> CineStack:
    ed, es = stack.phases.get(Phase.ED), stack.phases.get(Phase.ES)
    return CineStack(ed_frame=ed.frame if ed else None, es_frame=es.frame if es else None)


def _is_lvnc(tv_percent: float | None) -> bool | None:
    return None if tv_percent is None else tv_percent >= LVNC_TV_PERCENT
