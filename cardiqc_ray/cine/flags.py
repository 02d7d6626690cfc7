"""Warnings about a stack as a whole. Each names a way in which its measures may mislead."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cardiqc_ray.cine.derived import stroke_volumes
from cardiqc_ray.cine.measures import fullest
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Phase, Row, Spacing
from cardiqc_ray.core.wording import Worded
from cardiqc_ray.methods.stack_shape import (
    APEX_SHARE,
    PLAUSIBLE_MASS_G,
    base_comes_first,
    has_gap,
    has_shifted_slice,
    is_sparse,
)


class CineFlag(Worded):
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
    UNEVEN_PHASES = "uneven_phases", "One phase has far fewer segmented slices than the other, so EF is doubtful"
    LOW_COVERAGE = "low_coverage", "Much of the segmented ventricle lies in rejected slices"
    IMPLAUSIBLE_EF = "implausible_ef", "EF is outside the plausible range"
    IMPLAUSIBLE_RV_EF = "implausible_rv_ef", "The right ventricle's EF is outside the plausible range"
    IMPLAUSIBLE_VOLUME = "implausible_volume", "EDV is outside the plausible range"
    NOT_CINE_CONTRAST = (
        "not_cine_contrast",
        "The blood doesn't stand out as in a cine: it may be late enhancement or T2",
    )


PLAUSIBLE = {"ef": ("ef_percent", 5, 90), "mass": ("mass_g", *PLAUSIBLE_MASS_G), "volume": ("edv_ml", 20, 600)}
PLAUSIBLE |= {"rv_ef": ("rv_ef_percent", 0, 90)}
# The flags that are raised anew when a mask is corrected.
FROM_MASKS = {
    *("phase_not_segmented", "gap", "uneven_phases", "base_not_covered", "apex_not_covered", "shifted_slices"),
    *(
        "stroke_volumes_differ",
        "wide_ef_interval",
        "slices_not_segmented",
        *(f"implausible_{one}" for one in PLAUSIBLE),
    ),
}
# Guidelines ask for slices about 10 mm apart. At 13, one slice won or lost at the base is a fifth of the ventricle.
FAR_APART_MM = 13
# The base descends as the heart empties, and the right ventricle's most. So a first slice that is this full at ES, of
# the left ventricle alone or of the right one, lies well inside the heart.
_LEFT_SHARE, _RIGHT_SHARE = 0.85, 0.5
# A whole ventricle is a little longer than it is wide, and its first slice has few of the papillary muscles. The base
# is there if the length over the width exceeds the first slice's share of the most trabeculae by this much.
_WHOLE_FROM = 0.65
# A ventricle shortens by about a sixth as it empties.
_SHORTEST_PHASE = 0.65
# Cavity that was left out of the mask may have been ventricle, beyond a slice that failed.
_STRAY_SHARE = 0.03
# A whole beat ends near where it began. This is a share of the range of the cavity's curve.
_OPEN_CYCLE = 0.6
# Stroke volumes differ when they are this far apart, and a third of the larger. Contours alone often part them by less.
_STROKES_APART_ML = 30


def stack_flags(
    masks: Mapping[Phase, LabelMap],
    spacing: Spacing | None,
    measures: Row,
    blank: Collection[int] = (),
    cavity_curve: Sequence[float] | None = None,
    stray_share: float = 0,
) -> list[str]:
    """`blank` slices show nothing, so they don't show that the ventricle has ended."""
    full = masks[fullest(masks)]
    lengths = [int(labels.ventricle.any((1, 2)).sum()) for labels in masks.values()]
    found = {
        "no_spacing": spacing is None,
        "too_few_slices": is_sparse(len(full), spacing),
        "phase_not_segmented": not all(labels.cavity.any() for labels in masks.values()),
        "gap": any(map(has_gap, masks.values())) or stray_share > _STRAY_SHARE,
        "uneven_phases": min(lengths) < _SHORTEST_PHASE * max(lengths),
        "partial_cycle": _is_partial(cavity_curve or ()),
    }
    if not found["too_few_slices"]:
        shown = np.array([k for k in range(len(full)) if k not in blank])
        shown = shown if base_comes_first(list(masks.values())) else shown[::-1]
        ordered = {phase: labels[shown] for phase, labels in masks.items()}
        areas = _areas(ordered[fullest(masks)].cavity)
        found["slices_far_apart"] = spacing is not None and spacing.slice > FAR_APART_MM
        found["base_not_covered"] = _base_is_cut(ordered, spacing)
        found["apex_not_covered"] = areas[-1] > APEX_SHARE * areas.max()
        found["shifted_slices"] = all(map(has_shifted_slice, masks.values()))
    left, right = stroke_volumes(measures)
    if left is not None and right is not None:
        found["stroke_volumes_differ"] = abs(left - right) > max(_STROKES_APART_ML, max(left, right) / 3)
    for name, (column, low, high) in PLAUSIBLE.items():
        found[f"implausible_{name}"] = measures[column] is not None and not low <= measures[column] <= high
    return [name for name, raised in found.items() if raised]


def interval_flags(columns: Row, widest: float) -> list[str]:
    wide = columns.get("ef_low") is not None and columns["ef_high"] - columns["ef_low"] > widest
    return ["wide_ef_interval"] if wide else []


def _areas(region: Array) -> Array:
    return np.count_nonzero(region, (1, 2))


def _is_partial(curve: Sequence[float]) -> bool:
    """Two frames are ED and ES that somebody chose."""
    return len(curve) > 2 and 0 < _OPEN_CYCLE * (max(curve) - min(curve)) < abs(curve[-1] - curve[0])


def _base_is_cut(masks: Mapping[Phase, LabelMap], spacing: Spacing | None) -> bool:
    """For masks whose base comes first."""
    full = masks[fullest(masks)]
    areas, muscles = _areas(full.ventricle), _areas(full.region("trabeculae"))
    length = np.count_nonzero(areas) * spacing.slice / _width_mm(max(areas.max(), 1), spacing) if spacing else 1
    if length - (muscles[0] / muscles.max() if muscles.any() else 1) > _WHOLE_FROM:
        return False
    if Phase.ES in masks and (right := _areas(masks[Phase.ES].right_ventricle)).any():
        return bool(right[0] > _RIGHT_SHARE * right.max() and masks[Phase.ES][0].cavity.any())
    return all(own[0] > _LEFT_SHARE * own.max() for own in (_areas(labels.cavity) for labels in masks.values()))


def _width_mm(area: int, spacing: Spacing) -> float:
    return 2 * float(np.sqrt(area * spacing.pixel_mm2 / np.pi))
