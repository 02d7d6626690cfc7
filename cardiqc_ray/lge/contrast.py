"""Tells late enhancement from one frame of a cine, by the pixels alone."""

from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.tissues import LgePrediction, TissueMap
from cardiqc_ray.methods.contrast import (
    is_plainly_phase_sensitive,
    is_unlike_cine,
    may_be_phase_sensitive,
    scar_level,
    surroundings_level,
)

# All these limits lie between the cine frames of ACDC and of the children, and the magnitude copies of EMIDEC.
# The locators' probability of late enhancement is enough from the first. A cine taken after the contrast agent comes
# close, so down to the second it counts only if scar, or the tissue around the heart, is plainly bright as well.
_SURELY_LATE_PROBABILITY = 0.75
_POSSIBLY_LATE_PROBABILITY = 0.5
# The muscle's brightness as a share of the blood's, in a magnitude image of late enhancement.
_MAX_MUSCLE_SHARE = 0.53
_NULLED_MUSCLE_SHARE = 0.22
# What is plainly bright, as a level at which muscle is 0 and blood is 1. Scar is the wall's brightest tenth.
_BRIGHT_SCAR_LEVEL = 0.7
_BRIGHT_SURROUNDINGS_LEVEL = 0.65
_BRIGHT_AROUND_NULLED_MUSCLE_LEVEL = 0.25


class Contrasts(NamedTuple):
    """Which kinds of image a bundle has learnt from, beside phase-sensitive late enhancement."""

    magnitude: bool
    cine: bool


def looks_late(image: Array, found: LgePrediction, known: Contrasts) -> bool:
    """Say whether a still stack has the contrast of late enhancement.

    Where the bundle has never seen a cine, a rule on the tissue around the heart decides, and errs more often.
    """
    tissues, probability = found.tissues, found.late_probability
    regions = image, tissues.cavity, tissues.myocardium
    if not known.cine or probability is None:
        return may_be_phase_sensitive(image) or (known.magnitude and is_unlike_cine(*regions))
    if is_plainly_phase_sensitive(image):
        return True
    if probability < _POSSIBLY_LATE_PROBABILITY:
        return False
    muscle_share = _muscle_share(image, tissues)
    if not (muscle_share <= _MAX_MUSCLE_SHARE or may_be_phase_sensitive(image)):
        return False
    nulled = muscle_share <= _NULLED_MUSCLE_SHARE
    return (
        probability >= _SURELY_LATE_PROBABILITY
        or scar_level(*regions) >= _BRIGHT_SCAR_LEVEL
        or surroundings_level(*regions)
        >= (_BRIGHT_AROUND_NULLED_MUSCLE_LEVEL if nulled else _BRIGHT_SURROUNDINGS_LEVEL)
    )


def _muscle_share(image: Array, tissues: TissueMap) -> float:
    """Return the brightness of healthy muscle over that of blood."""
    grey, healthy = grey_levels(image, None), tissues.region("healthy")
    muscle = np.percentile(grey[healthy if healthy.any() else tissues.myocardium], 30)
    return float(muscle / max(np.percentile(grey[tissues.cavity], 65), 1))
