"""Volumes, mass and TV%, summed on the native grid. What can't be known is None."""

from collections.abc import Mapping

from cardiqc_ray.core.types import MUSCLE_G_PER_ML, Array, Label, LabelMap, Phase, Row, Spacing

LVNC_TV_PERCENT = 27.4
# Fewer slices, or slices further apart, sample the ventricle too thinly to add up to it.
MIN_SLICES = 3
MAX_SLICE_SPACING_MM = 20


def trabeculated_percent(labels: LabelMap) -> float | None:
    """100 · trabeculae / (trabeculae + compact myocardium), or None where there is neither."""
    muscle = labels.count(Label.TRABECULAE, Label.COMPACT)
    return 100 * labels.count(Label.TRABECULAE) / muscle if muscle else None


def is_sparse(slices: int, spacing: Spacing | None) -> bool:
    return slices < MIN_SLICES or (spacing is not None and spacing.slice > MAX_SLICE_SPACING_MM)


def fullest(phases: Mapping[Phase, object]) -> Phase:
    """The phase at which mass and TV% are taken."""
    return Phase.ED if Phase.ED in phases else Phase.SINGLE


def measure(masks: Mapping[Phase, LabelMap], spacing: Spacing | None) -> Row:
    """Every slice counts, whatever its verdict: dropping the end slices would bias every volume."""
    full = masks[fullest(masks)]
    sparse = is_sparse(len(full), spacing)
    # A phase with no cavity at all is one that the networks missed, not an empty heart.
    cavity = {phase: None if sparse else int(labels.cavity.sum()) or None for phase, labels in masks.items()}

    def scaled(voxels: int | None, density: float = 1) -> float | None:
        return voxels * spacing.voxel_ml * density if voxels and spacing and not sparse else None

    ed, es = cavity.get(Phase.ED), cavity.get(Phase.ES)
    return {
        "edv_ml": scaled(ed),
        "esv_ml": scaled(es),
        "ef_percent": 100 * (ed - es) / ed if ed and es else None,
        "cavity_ml": scaled(cavity.get(Phase.SINGLE)),
        "mass_g": scaled(full.count(Label.COMPACT), MUSCLE_G_PER_ML),
        "tv_percent": trabeculated_percent(full),
    }


def measure_kept(masks: Mapping[Phase, LabelMap], keep: Mapping[Phase, Array]) -> Row:
    """TV% over the kept slices, and the share of the segmented ventricle, in all phases, that they hold."""
    kept = {phase: labels[keep[phase]] for phase, labels in masks.items()}
    held, whole = (sum(int(labels.ventricle.sum()) for labels in part.values()) for part in (kept, masks))
    return {
        "tv_percent_kept": trabeculated_percent(kept[fullest(masks)]),
        "coverage": held / whole if whole else None,
    }
