"""Warnings about a cine as a whole. Each names a way in which its measures may mislead."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cardiqc_ray.cine.derived import stroke_volumes
from cardiqc_ray.cine.rows import CineSlice, CineStack, MaskedCine
from cardiqc_ray.core.flags import Flag, updated_flags
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Phase, Spacing, fullest
from cardiqc_ray.core.wording import Worded
from cardiqc_ray.methods.shapes import slice_areas
from cardiqc_ray.methods.stack_shape import (
    APEX_SHARE,
    PLAUSIBLE_MASS_G,
    base_comes_first,
    has_gap,
    has_shifted_slice,
    is_sparse,
)


class CineFlag(Worded):
    """The flags that only a cine raises. Those that any stack may carry are in core/flags.py."""

    SLICES_FAR_APART = "slices_far_apart", "The slices are over 13 mm apart, too far for the volumes to be accurate"
    BASE_NOT_COVERED = "base_not_covered", "The stack seems to stop short of the ventricle's base"
    APEX_NOT_COVERED = "apex_not_covered", "The stack seems to stop short of the ventricle's apex"
    STROKE_VOLUMES_DIFFER = (
        "stroke_volumes_differ",
        "The left and right stroke volumes disagree: a leaking valve, a shunt, or a wrong contour",
    )
    WIDE_EF_INTERVAL = "wide_ef_interval", "EF is too uncertain: see its interval"
    PHASE_IMAGE_MISSING = "phase_image_missing", "An image of ED or ES is missing, and its neighbours in time stand in"
    SLICES_NOT_SEGMENTED = (
        "slices_not_segmented",
        "The published gate rejected slices before they were segmented, so there are no volumes",
    )
    PHASE_NOT_SEGMENTED = "phase_not_segmented", "One phase has no cavity at all"
    RETIMED_SLICES = "retimed_slices", "A slice was recorded out of time with the others, so it has its own ED and ES"
    OUT_OF_TIME = "out_of_time", "A slice doesn't beat with the others"
    UNEVEN_PHASES = "uneven_phases", "One phase has far fewer segmented slices than the other, so EF is doubtful"
    LOW_COVERAGE = "low_coverage", "Much of the segmented ventricle lies in rejected slices"
    IMPLAUSIBLE_EF = "implausible_ef", "EF is outside the plausible range"
    IMPLAUSIBLE_RV_EF = "implausible_rv_ef", "The right ventricle's EF is outside the plausible range"
    IMPLAUSIBLE_VOLUME = "implausible_volume", "EDV is outside the plausible range"
    NOT_CINE_CONTRAST = (
        "not_cine_contrast",
        "The blood doesn't stand out as in a cine: it may be late enhancement or T2",
    )


_PLAUSIBLE_EF_PERCENT = (5, 90)
_PLAUSIBLE_RV_EF_PERCENT = (0, 90)
_PLAUSIBLE_EDV_ML = (20, 600)
# The base descends as the heart empties, and the right ventricle's most. So a first slice that has this share of the
# largest slice's area at ES lies well inside the heart.
_INSIDE_FROM_LV_SHARE = 0.85
_INSIDE_FROM_RV_SHARE = 0.5
# A whole ventricle is a little longer than it is wide, and its first slice has few of the papillary muscles. The base
# is there if the length over the width exceeds the first slice's share of the most trabeculae by this much.
_WHOLE_FROM_EXCESS = 0.65
# A ventricle shortens by about a sixth as it empties, so no phase should be much shorter than the other.
_SHORTEST_PHASE_SHARE = 0.65
# Cavity that was left out of the mask may have been ventricle, beyond a slice that failed.
_MOST_STRAY_SHARE = 0.03
# A whole beat ends near where it began: within this share of the change from ED to ES.
_OPEN_CYCLE_SHARE = 0.6
# Sound slices agree in timing with the others by 0.25 to 0.6, and those that are frozen or not gated by under 0.15.
_IN_TIME_FROM_AGREEMENT = 0.15
# Stroke volumes differ when they are this far apart, and a third of the larger. Contours alone often part them by less.
_STROKES_APART_ML = 30


def stack_flags(stack: MaskedCine, measures: CineStack, slices: Sequence[CineSlice], widest_ef: float) -> list[str]:
    """List a measured stack's flags. Those that follow from the masks are decided anew, and the scan's stay."""
    # A blank slice shows nothing, so it doesn't show that the ventricle has ended.
    blank = {row["slice_index"] for row in slices if row.get("rms_contrast_before") == 0}
    strays = max(sum(row.get("stray_share", 0) for row in slices if row["phase"] == phase) for phase in stack.phases)
    raised = mask_flags(stack.masks, stack.grid.spacing, measures, blank, strays)
    unsegmented = any(row.get("screened_out") for row in slices)
    if unsegmented:  # The mask's shape then says nothing about the heart's.
        raised = dict.fromkeys(raised, False)
    low, high = measures["ef_low"], measures["ef_high"]
    raised |= {
        Flag.NO_SPACING: stack.grid.spacing is None,
        CineFlag.SLICES_NOT_SEGMENTED: unsegmented,
        CineFlag.WIDE_EF_INTERVAL: low is not None and high is not None and high - low > widest_ef,
    }
    if source := stack.source:
        missing = {source.frame_numbers[frame] for frame, _ in source.missing_images}
        raised[CineFlag.PHASE_IMAGE_MISSING] = any(mask.frame in missing for mask in stack.phases.values())
    return updated_flags(stack.columns.get("flags", []), raised)


def mask_flags(
    masks: Mapping[Phase, LabelMap],
    spacing: Spacing | None,
    measures: CineStack,
    blank_slices: Collection[int] = (),
    stray_share: float = 0,
) -> dict[str, bool]:
    """Say of each flag that follows from the masks' shapes and sizes whether it is raised."""
    lengths = [int(labels.ventricle.any((1, 2)).sum()) for labels in masks.values()]
    slices = range(len(masks[fullest(masks)]))
    whole = not is_sparse(len(slices), spacing)
    shown = np.array([index for index in slices if index not in blank_slices], int)
    shown = shown if base_comes_first(list(masks.values())) else shown[::-1]
    from_base = {phase: labels[shown] for phase, labels in masks.items()}
    areas, (left, right) = slice_areas(from_base[fullest(masks)].cavity), stroke_volumes(measures)
    return {
        Flag.TOO_FEW_SLICES: not whole,
        CineFlag.PHASE_NOT_SEGMENTED: not all(labels.cavity.any() for labels in masks.values()),
        Flag.GAP: any(map(has_gap, masks.values())) or stray_share > _MOST_STRAY_SHARE,
        CineFlag.UNEVEN_PHASES: min(lengths) < _SHORTEST_PHASE_SHARE * max(lengths),
        CineFlag.BASE_NOT_COVERED: whole and _base_is_cut(from_base, spacing),
        CineFlag.APEX_NOT_COVERED: whole and areas[-1] > APEX_SHARE * areas.max(),
        Flag.SHIFTED_SLICES: whole and all(map(has_shifted_slice, masks.values())),
        CineFlag.STROKE_VOLUMES_DIFFER: _differ(left, right),
        CineFlag.IMPLAUSIBLE_EF: _is_outside(measures["ef_percent"], _PLAUSIBLE_EF_PERCENT),
        CineFlag.IMPLAUSIBLE_RV_EF: _is_outside(measures["rv_ef_percent"], _PLAUSIBLE_RV_EF_PERCENT),
        CineFlag.IMPLAUSIBLE_VOLUME: _is_outside(measures["edv_ml"], _PLAUSIBLE_EDV_ML),
        Flag.IMPLAUSIBLE_MASS: _is_outside(measures["mass_g"], PLAUSIBLE_MASS_G),
    }


def is_partial_cycle(cavity_curve: Sequence[float], beat_gap: float | None = None) -> bool:
    """Say whether the frames end far from where they began, in the cavity's size or in the whole picture.

    Just two frames are an ED and an ES that somebody chose.
    """
    if len(cavity_curve) <= 2:
        return False
    jump, reach = abs(cavity_curve[-1] - cavity_curve[0]), max(cavity_curve) - min(cavity_curve)
    return 0 < _OPEN_CYCLE_SHARE * reach < jump or not closes_beat(beat_gap)


def closes_beat(beat_gap: float | None) -> bool:
    """Say whether the last picture leads back to the first. A cine that has too few frames to tell is taken to."""
    return (beat_gap or 0) <= _OPEN_CYCLE_SHARE


def is_in_time(timing_agreement: float | None) -> bool:
    """Say whether a slice beats with the others. One that has too few frames to tell is taken to."""
    return timing_agreement is None or timing_agreement >= _IN_TIME_FROM_AGREEMENT


def _differ(left_ml: float | None, right_ml: float | None) -> bool:
    if left_ml is None or right_ml is None:
        return False
    return abs(left_ml - right_ml) > max(_STROKES_APART_ML, max(left_ml, right_ml) / 3)


def _is_outside(value: float | None, limits: tuple[float, float]) -> bool:
    return value is not None and not limits[0] <= value <= limits[1]


def _base_is_cut(masks: Mapping[Phase, LabelMap], spacing: Spacing | None) -> bool:
    """Say whether the stack starts inside the ventricle. The masks' slices must run from the base."""
    full = masks[fullest(masks)]
    areas, muscles = slice_areas(full.ventricle), slice_areas(full.region("trabeculae"))
    length = np.count_nonzero(areas) * spacing.slice / _width_mm(max(areas.max(), 1), spacing) if spacing else 1
    if length - (muscles[0] / muscles.max() if muscles.any() else 1) > _WHOLE_FROM_EXCESS:
        return False
    if Phase.ES in masks and (right := slice_areas(masks[Phase.ES].right_ventricle)).any():
        return bool(right[0] > _INSIDE_FROM_RV_SHARE * right.max() and masks[Phase.ES][0].cavity.any())
    cavities = (slice_areas(labels.cavity) for labels in masks.values())
    return all(cavity[0] > _INSIDE_FROM_LV_SHARE * cavity.max() for cavity in cavities)


def _width_mm(area: int, spacing: Spacing) -> float:
    return 2 * float(np.sqrt(area * spacing.pixel_mm2 / np.pi))
