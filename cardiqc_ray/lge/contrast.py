"""Telling late enhancement from one frame of a cine, by the pixels alone."""

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.measures import percent_of_myocardium
from cardiqc_ray.lge.tissues import LgePrediction
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive, is_unlike_cine, may_be_phase_sensitive

# The locators' probability of a cine, up to which a stack is taken.
_LATE_UP_TO = 0.3
# A cine shows no scar, so this much of one, in percent of the myocardium, speaks for itself.
_PLAIN_SCAR = 8


def looks_late(image: Array, found: LgePrediction, tells_cine: bool) -> bool:
    """Where the bundle has never seen a cine, a rule on the tissue around the heart decides, and errs more often."""
    tissues = found.tissues
    if not tells_cine or found.cine_probability is None:
        return may_be_phase_sensitive(image) or is_unlike_cine(image, tissues.cavity, tissues.myocardium)
    scarred = (percent_of_myocardium(tissues.infarct, tissues) or 0) >= _PLAIN_SCAR
    return is_plainly_phase_sensitive(image) or scarred or found.cine_probability <= _LATE_UP_TO
