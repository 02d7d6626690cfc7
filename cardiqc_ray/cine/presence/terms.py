"""The named terms from which presence is judged. None needs a spacing, or depends on the order of the slices."""

from collections.abc import Mapping

import numpy as np

from cardiqc_ray.cine.presence.evidence import FrameEvidence, log_odds
from cardiqc_ray.cine.types import Terms, Ventricle
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.methods.stack_shape import base_comes_first

# This share of the largest cavity is added to both sides of a ratio of cavities, so that two specks compare as equal.
_SPECK_SHARE = 0.05


def stack_terms(frames: Mapping[Phase, FrameEvidence]) -> dict[Phase, dict[Ventricle, Terms]]:
    """Compute the terms of each phase and ventricle. Phases are compared only if the networks saw the same slices."""
    if len({tuple(frame.indices) for frame in frames.values()}) != 1:
        return {phase: stack_terms({phase: frame})[phase] for phase, frame in frames.items()}
    base_first = base_comes_first([frame.candidates for frame in frames.values()])
    return {
        phase: {
            ventricle: _frame_terms(frame, ventricle, base_first, phase) | _phase_terms(frames, ventricle, phase)
            for ventricle in frame.ventricles
        }
        for phase, frame in frames.items()
    }


def _frame_terms(frame: FrameEvidence, ventricle: Ventricle, base_first: bool, phase: Phase) -> Terms:
    """Compute the terms of one frame. A slice's inner neighbour is the one towards the ventricle's middle."""
    seen = frame.ventricles[ventricle]
    places = np.arange(len(seen.area))
    middle = np.average(places, weights=seen.area)
    basal = places < middle if base_first else places > middle
    in_first_half = basal == base_first

    def neighbours(values: Array) -> tuple[Array, Array]:
        """Return the values of the inner and the outer neighbour, which are 0 beyond the stack."""
        around = np.pad(values, 1)
        return np.where(in_first_half, around[2:], around[:-2]), np.where(in_first_half, around[:-2], around[2:])

    inner, outer = neighbours(seen.peak * seen.confidence)
    beside = [other.peak * other.confidence for name, other in frame.ventricles.items() if name != ventricle]
    other = beside[0] if beside else np.zeros(len(places))
    return {
        "peak": log_odds(seen.peak),
        "confidence": log_odds(seen.confidence),
        "dark_cavity": seen.dark,
        "bright_wall": frame.bright_wall,
        "inner_neighbour": inner,
        "last_at_base": (1 - outer) * basal,
        "last_at_base_of_es": (1 - outer) * basal * (phase == Phase.ES),
        "other_ventricle_absent": other.max() - other,
        "other_ventricle_absent_beyond": other.max() - neighbours(other)[1],
    }


def _phase_terms(frames: Mapping[Phase, FrameEvidence], ventricle: Ventricle, phase: Phase) -> Terms:
    """Compare how far each slice has emptied at ES with the whole ventricle. An atrium fills as a ventricle empties.

    A still stack can't show that, and often holds only the slices that someone chose to outline.
    """
    cavity = frames[phase].ventricles[ventricle].cavity
    fuller, ends = np.zeros(len(cavity)), np.zeros(len(cavity))
    if len(frames) == 1:
        ends[[0, -1]] = 1
    elif phase == Phase.ES:
        at_ed, speck = frames[Phase.ED].ventricles[ventricle].cavity, _SPECK_SHARE * cavity.max()
        fuller = np.log((cavity + speck) / (at_ed + speck)) - np.log(cavity.sum() / at_ed.sum())
    return {"fuller_at_es": fuller, "end_of_still_stack": ends}
