"""Decides what counts as infarct. `predict` and `evaluate` both go by this rule."""

from dataclasses import dataclass

import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.calibration import Calibration
from cardiqc_ray.lge.tissues import Tissue, TissueMap


@dataclass(frozen=True)
class Finding:
    """The probabilities of an infarct in the stack and in each slice, and the mask that agrees with them."""

    probability: float
    slice_probabilities: Array
    tissues: TissueMap


def decide(tissues: TissueMap, score: float, slice_scores: Array, calibration: Calibration) -> Finding:
    """Clear a slice's infarct unless both the slice and the stack are likelier than not to have one.

    So a normal stack has no infarct in any slice. In an abnormal stack, the likeliest slice always keeps its infarct.
    """
    probability = float(calibration.patients(score))
    marked = tissues.infarct.any((1, 2))
    probabilities = calibration.slices(slice_scores) * marked
    likeliest = marked & (probabilities == probabilities.max())
    probabilities = np.where(likeliest, probability, np.minimum(probabilities, probability))
    cleared = tissues.infarct & (probabilities < 0.5)[:, None, None]
    return Finding(probability, probabilities, TissueMap(np.where(cleared, Tissue.HEALTHY.value, tissues.values)))
