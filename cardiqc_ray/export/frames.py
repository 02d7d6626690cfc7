"""Which slices can be learnt from in a cine's other frames: those that are neither ED nor ES, and have no verdict.

The verdicts of ED and ES are carried over where they agree and are about the model's masks. Each frame's mask must
then also have the sizes that those two suggest.
"""

from collections.abc import Collection, Sequence

import numpy as np

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.shapes import slice_areas
from cardiqc_ray.review.decisions import CORRECTIONS, Action, Decision

# A structure's area may lie outside its range from ES to ED by this share of the larger of the two.
_AREA_MARGIN_SHARE = 0.25


def faulted_before_a_move(decisions: Sequence[Decision], slice_count: int) -> Array:
    """Mark the slices that a reviewer rejected or corrected in any frame, if ED or ES was ever moved.

    Such a decision stays with its frame. When that is no longer a phase, the tables don't show it.
    """
    faulted = np.zeros(slice_count, bool)
    if any(decision.action == Action.MOVE for decision in decisions):
        for decision in decisions:
            if decision.phase and decision.action in {*CORRECTIONS, Action.REJECT} - {Action.MOVE}:
                faulted[slice(None) if decision.slice_index is None else decision.slice_index] = True
    return faulted


def left_ventricle_fits(frame: LabelMap, phases: Collection[LabelMap]) -> Array:
    """Mark a frame's slices whose left ventricle is as in the `phases`: absent in all, or of a like size in all."""
    cavity = _area_fits(frame.cavity, [labels.cavity for labels in phases])
    myocardium = _area_fits(frame.myocardium, [labels.myocardium for labels in phases])
    return _in_all_or_none([labels.ventricle for labels in (frame, *phases)]) & cavity & myocardium


def right_ventricle_fits(frame: LabelMap, phases: Collection[LabelMap]) -> Array:
    """Mark a frame's slices whose right ventricle is as in the `phases`: absent in all, or of a like size in all."""
    right, in_phases = frame.right_ventricle, [labels.right_ventricle for labels in phases]
    return _in_all_or_none([right, *in_phases]) & _area_fits(right, in_phases)


def _in_all_or_none(regions: Sequence[Array]) -> Array:
    present = np.array([region.any((1, 2)) for region in regions])
    return np.logical_or(present.all(0), ~present.any(0))


def _area_fits(region: Array, in_phases: Sequence[Array]) -> Array:
    area, known = slice_areas(region), np.array([slice_areas(in_phase) for in_phase in in_phases])
    margin = _AREA_MARGIN_SHARE * known.max(0)
    is_lost = (area == 0) & known.all(0)
    return (known.min(0) - margin <= area) & (area <= known.max(0) + margin) & ~is_lost
