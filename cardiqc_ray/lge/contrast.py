"""Telling late enhancement from one frame of a cine, by the pixels alone."""

from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.tissues import LgePrediction
from cardiqc_ray.methods.contrast import (
    is_plainly_phase_sensitive,
    is_unlike_cine,
    may_be_phase_sensitive,
    scar_level,
    surroundings_level,
)

# These limits lie between the frames of ACDC and of the children, and the magnitude copies of EMIDEC.
# A cine that was taken after the contrast agent comes close, so below the first of these probabilities the locators'
# word needs a second sign: scar that is plainly bright, or tissue around the heart that is.
_LATE_FROM, _WITH_A_SIGN_FROM = 0.75, 0.5
# In a magnitude image, muscle has at most the first share of the blood's brightness. At the second it is nulled.
_MUSCLE_UP_TO, _NULLED_UP_TO = 0.53, 0.22
# Where muscle is 0 and blood is 1: the wall's brightest tenth, and the surroundings of any muscle and of nulled muscle.
_SCAR_FROM, _AROUND_FROM, _AROUND_NULLED_FROM = 0.7, 0.65, 0.25


class Contrasts(NamedTuple):
    """Which images a bundle has learnt from, beside phase-sensitive ones."""

    magnitude: bool
    cine: bool


def looks_late(image: Array, found: LgePrediction, known: Contrasts) -> bool:
    """Where the bundle has never seen a cine, a rule on the tissue around the heart decides, and errs more often."""
    tissues, signed = found.tissues, may_be_phase_sensitive(image)
    if not known.cine or found.late_probability is None:
        return signed or (known.magnitude and is_unlike_cine(image, tissues.cavity, tissues.myocardium))
    if is_plainly_phase_sensitive(image):
        return True
    grey, late = grey_levels(image, None), found.late_probability
    healthy = tissues.region("healthy")
    muscle = np.percentile(grey[healthy if healthy.any() else tissues.myocardium], 30)
    darkness = muscle / max(np.percentile(grey[tissues.cavity], 65), 1)
    regions = image, tissues.cavity, tissues.myocardium
    around_from = _AROUND_NULLED_FROM if darkness <= _NULLED_UP_TO else _AROUND_FROM
    has_a_sign = scar_level(*regions) >= _SCAR_FROM or surroundings_level(*regions) >= around_from
    return bool(signed or darkness <= _MUSCLE_UP_TO) and late >= (_WITH_A_SIGN_FROM if has_a_sign else _LATE_FROM)
