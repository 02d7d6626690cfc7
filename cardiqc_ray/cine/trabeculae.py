"""Gives a model's masks the trabeculae of the intensity rule, where its networks learnt only from that rule.

Networks can at best imitate the rule, and older ones learnt one that took the cavity's blurred rim for trabeculae.
"""

from dataclasses import replace

from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.methods.trabeculae import derive_trabeculae


def with_derived_trabeculae(stack: Prepared, prediction: Prediction) -> Prediction:
    """Derive the trabeculae of each phase. The slices' features stay the networks', as the gates learnt them."""
    phases = {
        phase: replace(mask, labels=derive_in_frame(stack, stack.frame_numbers.index(mask.frame), mask.labels))
        for phase, mask in prediction.phases.items()
    }
    return replace(prediction, phases=phases)


def derive_in_frame(stack: Prepared, index: int, labels: LabelMap) -> LabelMap:
    """Derive the trabeculae of a mask on the source's grid. A missing slice shows none, so it stays as it is."""
    derived, missing = derive_trabeculae(stack.source[index], labels, stack.grid.spacing), list(stack.missing_slices)
    derived.values[missing] = labels.values[missing]
    return derived
