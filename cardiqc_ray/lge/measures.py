"""An infarct's size, summed on the native grid, and what may make it misleading. What can't be known is None."""

from collections.abc import Iterable

import numpy as np

from cardiqc_ray.core.types import MUSCLE_G_PER_ML, Array, Row, Spacing
from cardiqc_ray.lge.tissues import LgePrediction, TissueMap
from cardiqc_ray.methods.stack_shape import (
    APEX_SHARE,
    PLAUSIBLE_MASS_G,
    bulk_comes_first,
    has_gap,
    has_shifted_slice,
    is_sparse,
)

REGIONS = ("cavity", "myocardium", "infarct", "no_reflow")
# Agreements. Below the first there is no ventricle to measure, and below the others a mask wants looking at.
_FOUND_FROM, _SURE_FROM, _SLICE_SURE_FROM = 0.6, 0.85, 0.7
_BORDERLINE = (0.2, 0.8)
# A ventricle that spans fewer slices, or less length, was only sampled.
_WHOLE_FROM_SLICES, _WHOLE_FROM_MM = 5, 45


def percent_of_myocardium(region: Array, tissues: TissueMap) -> float | None:
    """The myocardium includes the infarct, and the infarct its no-reflow."""
    wall = np.count_nonzero(tissues.myocardium)
    return 100 * np.count_nonzero(region) / wall if wall else None


def shares(tissues: TissueMap) -> Row:
    return {f"{name}_percent": percent_of_myocardium(getattr(tissues, name), tissues) for name in REGIONS[2:]}


def count_voxels(tissues: TissueMap) -> dict[str, int]:
    return {f"{name}_voxels": int(np.count_nonzero(getattr(tissues, name))) for name in REGIONS}


def slice_measures(tissues: TissueMap) -> Row:
    return {"has_infarct": bool(tissues.infarct.any())} | shares(tissues) | count_voxels(tissues)


def _length(tissues: TissueMap) -> int:
    return int(tissues.ventricle.any((1, 2)).sum())


def stops_short(tissues: TissueMap, spacing: Spacing | None) -> bool:
    """Whether the ventricle is too short, wide at both its ends, or still wide where it narrows out of the stack."""
    areas, drawn = tissues.cavity.sum((1, 2)), np.flatnonzero(tissues.ventricle.any((1, 2)))
    if spacing and len(drawn) * spacing.slice < _WHOLE_FROM_MM:
        return True
    wide = areas > APEX_SHARE * areas.max()
    return bool(len(drawn) and (wide[drawn[[0, -1]]].all() or wide[-1 if bulk_comes_first(areas) else 0]))


def measure(tissues: TissueMap, spacing: Spacing | None) -> Row:
    voxel_ml = spacing.voxel_ml if spacing and not is_sparse(_length(tissues), spacing) else None
    volumes = {name.replace("voxels", "ml"): voxel_ml and voxel_ml * n for name, n in count_voxels(tissues).items()}
    muscle = volumes.pop("myocardium_ml")
    return shares(tissues) | volumes | {"mass_g": muscle and muscle * MUSCLE_G_PER_ML}


def has_ventricle(findings: LgePrediction) -> bool:
    tissues = findings.tissues
    return bool(tissues.cavity.any() and tissues.myocardium.any() and findings.agreement >= _FOUND_FROM)


def mask_flags(tissues: TissueMap, spacing: Spacing | None, measures: Row) -> dict[str, bool]:
    """Whether each is raised, of the flags that follow from the mask alone."""
    lightest, heaviest = PLAUSIBLE_MASS_G
    return {
        "no_spacing": spacing is None,
        "too_few_slices": is_sparse(_length(tissues), spacing),
        "partial_ventricle": _length(tissues) < _WHOLE_FROM_SLICES or stops_short(tissues, spacing),
        "gap": has_gap(tissues),
        "shifted_slices": has_shifted_slice(tissues),
        "implausible_mass": measures["mass_g"] is not None and not lightest <= measures["mass_g"] <= heaviest,
    }


def doubts_a_slice(agreements: Iterable[float]) -> bool:
    return any(own < _SLICE_SURE_FROM for own in agreements)


def stack_flags(findings: LgePrediction, spacing: Spacing | None, measures: Row, widest: float) -> list[str]:
    """`widest` is the interval, in points, up to which an infarct's share is trusted."""
    found = mask_flags(findings.tissues, spacing, measures) | {
        "doubtful_mask": findings.agreement < _SURE_FROM,
        "doubtful_slices": doubts_a_slice(findings.slice_agreements[findings.tissues.ventricle.any((1, 2))]),
        "borderline": _BORDERLINE[0] < measures["abnormal_probability"] < _BORDERLINE[1],
        "wide_interval": measures.get("infarct_high", 0) - measures.get("infarct_low", 0) > widest,
    }
    return [name for name, raised in found.items() if raised]
