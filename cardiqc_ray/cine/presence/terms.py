"""The named terms from which presence is judged. None needs a spacing, or depends on the order of the slices."""

from collections.abc import Mapping

import numpy as np
from scipy.special import logit

from cardiqc_ray.cine.presence.evidence import FrameEvidence
from cardiqc_ray.cine.types import Terms, Ventricle
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.methods.stack_shape import base_comes_first

# The networks' probabilities mean nothing closer to 0 or 1 than this.
_LEAST_PROBABILITY = 0.002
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

    def inner(values: Array) -> Array:
        around = np.pad(values, 1)
        return np.where(in_first_half, around[2:], around[:-2])

    def outer(values: Array) -> Array:
        around = np.pad(values, 1)
        return np.where(in_first_half, around[:-2], around[2:])

    sure, cavity = seen.peak * seen.confidence, seen.cavity / seen.cavity.max() + _SPECK_SHARE
    beside = [other.peak * other.confidence for name, other in frame.ventricles.items() if name != ventricle]
    other = beside[0] if beside else np.zeros(len(places))
    last = 1 - outer(sure)
    return {
        "peak": _log_odds(seen.peak),
        "confidence": _log_odds(seen.confidence),
        "size": seen.area / seen.area.max(),
        "dark_cavity": seen.dark,
        "bright_wall": frame.bright_wall,
        "ring_opening": frame.opening,
        "inner_neighbour": inner(sure),
        "overlap_with_inner": np.where(in_first_half, seen.shared_after, seen.shared_before),
        "larger_than_inner": np.log(cavity / np.maximum(inner(cavity), _SPECK_SHARE)).clip(0),
        "last_at_base": last * basal,
        "last_at_base_of_es": last * basal * (phase == Phase.ES),
        "last_at_apex": last * ~basal,
        "end_of_stack": 1 - outer(np.ones(len(places))),
        "other_ventricle_absent": other.max() - other,
        "other_ventricle_absent_beyond": other.max() - outer(other),
    }


def _phase_terms(frames: Mapping[Phase, FrameEvidence], ventricle: Ventricle, phase: Phase) -> Terms:
    """Compare a slice's cavity with the other phase's. A ventricle empties as an atrium fills."""
    cavity = frames[phase].ventricles[ventricle].cavity
    share, ends = np.zeros(len(cavity)), np.zeros(len(cavity))
    if others := [frame.ventricles[ventricle].cavity for name, frame in frames.items() if name != phase]:
        speck = _SPECK_SHARE * cavity.max()
        share = np.log((cavity + speck) / (others[0] + speck)) - np.log(cavity.sum() / others[0].sum())
    else:
        ends[[0, -1]] = 1
    return {
        "fuller_at_es": share * (phase == Phase.ES),
        "fuller_at_ed": share * (phase != Phase.ES),
        "end_of_still_stack": ends,
    }


def _log_odds(probability: Array) -> Array:
    return logit(probability.astype(float).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
