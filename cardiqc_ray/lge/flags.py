"""Warnings about a stack of late enhancement. Each names a way in which its measures may mislead."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.core.flags import Flag, updated_flags
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.core.wording import Worded
from cardiqc_ray.lge.rows import InfarctSlice, InfarctStack
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.methods.stack_shape import (
    APEX_SHARE,
    PLAUSIBLE_MASS_G,
    bulk_comes_first,
    has_gap,
    has_shifted_slice,
    is_sparse,
)


class InfarctFlag(Worded):
    """The flags that only late enhancement raises, or words otherwise than core/flags.py."""

    TOO_FEW_SLICES = "too_few_slices", "Too few slices, or too far apart, to stand for the whole ventricle"
    PARTIAL_VENTRICLE = (
        "partial_ventricle",
        "The slices cover only part of the ventricle, and the sizes are of that part",
    )
    DOUBTFUL_MASK = "doubtful_mask", "The segmenters disagree about the myocardium: look at the contours"
    DOUBTFUL_SLICES = (
        "doubtful_slices",
        "The segmenters disagree about some slices, as they may beyond the base or the apex",
    )
    BORDERLINE = "borderline", "The probability lies between 0.2 and 0.8"
    WIDE_INTERVAL = "wide_interval", "The infarct's share is too uncertain: see its interval"
    UNFAMILIAR_CONTRAST = "unfamiliar_contrast", "A magnitude image, and the bundle learnt from phase-sensitive ones"
    NOT_LATE_CONTRAST = (
        "not_late_contrast",
        "The pixels look like a frame of a cine: check that this is late enhancement",
    )


# Where the segmenters agree less than this about the myocardium, of the stack or of one slice, a mask needs a look.
_SURE_FROM_DICE = 0.85
_SLICE_SURE_FROM_DICE = 0.7
_BORDERLINE_PROBABILITY = (0.2, 0.8)
# A ventricle that spans fewer slices, or less length, was only sampled.
_WHOLE_FROM_SLICES = 5
_WHOLE_FROM_MM = 45


def stack_flags(
    tissues: TissueMap, spacing: Spacing | None, stack: InfarctStack, slices: Sequence[InfarctSlice], widest: float
) -> list[str]:
    """List a measured stack's flags. Those that follow from the mask are decided anew, and the scan's stay.

    `widest` is the interval, in points, up to which an infarct's share is trusted.
    """
    segmented = np.count_nonzero(tissues.ventricle, (1, 2)) > 0
    length, mass_g, probability = int(segmented.sum()), stack["mass_g"], stack.get("abnormal_probability")
    # The segmenters' disagreement says nothing about a slice that a person drew.
    agreements = [
        row.get("agreement", 1) for row, shown in zip(slices, segmented, strict=True) if shown and not row.get("drawn")
    ]
    agreement, (lightest, heaviest), (low, high) = stack.get("agreement"), PLAUSIBLE_MASS_G, _BORDERLINE_PROBABILITY
    raised: dict[str, bool] = {
        Flag.NO_SPACING: spacing is None,
        InfarctFlag.TOO_FEW_SLICES: is_sparse(length, spacing),
        InfarctFlag.PARTIAL_VENTRICLE: length < _WHOLE_FROM_SLICES or stops_short(tissues, spacing),
        Flag.GAP: has_gap(tissues),
        Flag.SHIFTED_SLICES: has_shifted_slice(tissues),
        Flag.IMPLAUSIBLE_MASS: mass_g is not None and not lightest <= mass_g <= heaviest,
        InfarctFlag.DOUBTFUL_MASK: bool(agreements) and agreement is not None and agreement < _SURE_FROM_DICE,
        InfarctFlag.DOUBTFUL_SLICES: min(agreements, default=1) < _SLICE_SURE_FROM_DICE,
        InfarctFlag.BORDERLINE: probability is not None and low < probability < high,
        InfarctFlag.WIDE_INTERVAL: (stack.get("infarct_high") or 0) - (stack.get("infarct_low") or 0) > widest,
    }
    return updated_flags(stack.get("flags", []), raised)


def stops_short(tissues: TissueMap, spacing: Spacing | None) -> bool:
    """Say whether the ventricle is too short, wide at both ends, or still wide where it narrows out of the stack."""
    areas, segmented = tissues.cavity.sum((1, 2)), np.flatnonzero(tissues.ventricle.any((1, 2)))
    if spacing and len(segmented) * spacing.slice < _WHOLE_FROM_MM:
        return True
    wide = areas > APEX_SHARE * areas.max()
    return bool(len(segmented) and (wide[segmented[[0, -1]]].all() or wide[-1 if bulk_comes_first(areas) else 0]))
