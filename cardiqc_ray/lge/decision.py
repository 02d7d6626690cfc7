"""The one rule for what counts as infarct. `predict` and `evaluate` both go by it."""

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
    """A slice keeps its infarct only if both it and the stack are likelier than not to have one.

    So a normal stack has no infarct in any slice. In an abnormal one, the likeliest slice keeps its own.
    """
    probability, marked = float(calibration.patients(score)), tissues.infarct.any((1, 2))
    chances = calibration.slices(slice_scores) * marked
    chances = np.where(marked & (chances == chances.max()), probability, np.minimum(chances, probability))
    cleared = tissues.infarct & (chances < 0.5)[:, None, None]
    return Finding(probability, chances, TissueMap(np.where(cleared, Tissue.HEALTHY.value, tissues.values)))
