"""Telling late enhancement from one frame of a cine, by the pixels alone."""

from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.measures import percent_of_myocardium
from cardiqc_ray.lge.preparation import grey_levels
from cardiqc_ray.lge.tissues import LgePrediction, TissueMap
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive, is_unlike_cine, may_be_phase_sensitive

# These limits lie between the frames of ACDC and of the children, and the magnitude copies of EMIDEC.
# The locators' probability that the mask is a ventricle in late enhancement.
_LATE_FROM = 0.57
# With so much scar, in percent of the myocardium, less will do. But a cine after contrast shows some scar too.
_PLAIN_SCAR, _LATE_WITH_SCAR_FROM = 16, 0.39
# In a magnitude image, nulled muscle has at most this share of the blood's brightness.
_NULLED_UP_TO = 0.53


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
    scarred = (percent_of_myocardium(tissues.infarct, tissues) or 0) >= _PLAIN_SCAR
    recognised = found.late_probability >= (_LATE_WITH_SCAR_FROM if scarred else _LATE_FROM)
    return recognised and (signed or _is_nulled(image, tissues))


def _is_nulled(image: Array, tissues: TissueMap) -> bool:
    grey = grey_levels(image, None)
    muscle = grey[healthy if (healthy := tissues.region("healthy")).any() else tissues.myocardium]
    return bool(np.percentile(muscle, 30) <= _NULLED_UP_TO * np.percentile(grey[tissues.cavity], 65))
