"""Warnings about a cine as a whole. Each names a way in which its measures may mislead."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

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
# A ventricle shortens by about a sixth as it empties, so no phase should be much shorter than the other.
_SHORTEST_PHASE_SHARE = 0.65
# Cavity that was left out of the mask may have been ventricle, beyond a slice that failed.
_MOST_STRAY_SHARE = 0.03
# A whole beat ends near where it began: within this share of the change from ED to ES.
_OPEN_CYCLE_SHARE = 0.6
# Sound slices agree in timing with the others by 0.25 to 0.6, and those that are frozen or not gated by under 0.15.
_IN_TIME_FROM_AGREEMENT = 0.15
# The tip of the apex may show too little motion to tell its timing.
_NEGLIGIBLE_EDV_SHARE = 0.03
# Stroke volumes differ when they are this far apart, and a third of the larger. Contours alone often part them by less.
_STROKES_APART_ML = 30


def stack_flags(stack: MaskedCine, measures: CineStack, slices: Sequence[CineSlice]) -> list[str]:
    """List a measured stack's flags. Those that follow from the masks are decided anew, and the scan's stay."""
    # A blank slice shows nothing, so it doesn't show that the ventricle has ended.
    blank = {row["slice_index"] for row in slices if row.get("rms_contrast_before") == 0}
    strays = max(sum(row.get("stray_share", 0) for row in slices if row["phase"] == phase) for phase in stack.phases)
    raised = mask_flags(stack.masks, stack.grid.spacing, measures, blank, strays)
    unsegmented = any(row.get("screened_out") for row in slices)
    if unsegmented:  # The mask's shape then says nothing about the heart's.
        raised = dict.fromkeys(raised, False)
    raised |= {
        Flag.NO_SPACING: stack.grid.spacing is None,
        CineFlag.SLICES_NOT_SEGMENTED: unsegmented,
        CineFlag.OUT_OF_TIME: bool(slices_out_of_time(slices)),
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
    areas = slice_areas(masks[fullest(masks)].cavity)[shown]
    return {
        Flag.TOO_FEW_SLICES: not whole,
        CineFlag.PHASE_NOT_SEGMENTED: not all(labels.cavity.any() for labels in masks.values()),
        Flag.GAP: any(map(has_gap, masks.values())) or stray_share > _MOST_STRAY_SHARE,
        CineFlag.UNEVEN_PHASES: min(lengths) < _SHORTEST_PHASE_SHARE * max(lengths),
        CineFlag.APEX_NOT_COVERED: whole and areas[-1] > APEX_SHARE * areas.max(),
        Flag.SHIFTED_SLICES: whole and all(map(has_shifted_slice, masks.values())),
        CineFlag.STROKE_VOLUMES_DIFFER: _strokes_differ(measures),
        CineFlag.IMPLAUSIBLE_EF: _is_outside(measures["ef_percent"], _PLAUSIBLE_EF_PERCENT),
        CineFlag.IMPLAUSIBLE_RV_EF: _is_outside(measures["rv_ef_percent"], _PLAUSIBLE_RV_EF_PERCENT),
        CineFlag.IMPLAUSIBLE_VOLUME: _is_outside(measures["edv_ml"], _PLAUSIBLE_EDV_ML),
        Flag.IMPLAUSIBLE_MASS: _is_outside(measures["mass_g"], PLAUSIBLE_MASS_G),
    }


def slices_out_of_time(slices: Sequence[CineSlice]) -> list[int]:
    """List the slices that don't beat with the others, but for the tip of the apex."""
    cavities = [row["blood_voxels"] + row["trabeculae_voxels"] for row in slices]
    at_ed = sum(voxels for row, voxels in zip(slices, cavities, strict=True) if row["phase"] != Phase.ES)
    return sorted(
        {
            row["slice_index"]
            for row, voxels in zip(slices, cavities, strict=True)
            if row["phase"] != Phase.SINGLE
            and not is_in_time(row.get("timing_agreement"))
            and voxels > _NEGLIGIBLE_EDV_SHARE * at_ed
        }
    )


def closes_beat(gap: float | None) -> bool:
    """Say whether the last frame leads back to the first. A cine that has too few frames to tell is taken to."""
    return (gap or 0) <= _OPEN_CYCLE_SHARE


def is_in_time(timing_agreement: float | None) -> bool:
    """Say whether a slice beats with the others. One that has too few frames to tell is taken to."""
    return timing_agreement is None or timing_agreement >= _IN_TIME_FROM_AGREEMENT


def _strokes_differ(measures: CineStack) -> bool:
    edv, esv, rv_edv, rv_esv = measures["edv_ml"], measures["esv_ml"], measures["rv_edv_ml"], measures["rv_esv_ml"]
    if not (edv and esv and rv_edv and rv_esv):
        return False
    left_ml, right_ml = edv - esv, rv_edv - rv_esv
    return abs(left_ml - right_ml) > max(_STROKES_APART_ML, max(left_ml, right_ml) / 3)


def _is_outside(value: float | None, limits: tuple[float, float]) -> bool:
    return value is not None and not limits[0] <= value <= limits[1]
