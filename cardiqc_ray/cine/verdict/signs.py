"""The signs by which each kind of harm to a stack is recognised. A logistic regression weighs them.

A function gives each sign by its name, with a value for the stack, for each slice or for each gap between slices. A
larger value is always the more suspect, and NaN means unknown. Bundles store their weights by these names, so rename
a sign if its meaning changes.
"""

import statistics

import numpy as np
from scipy import ndimage

from cardiqc_ray.cine.presence.model import PRESENT, without_gaps
from cardiqc_ray.cine.verdict.exam import ED, ES, Exam
from cardiqc_ray.core.types import Array

Signs = dict[str, Array | float]
# Healthy hearts grow with about this power of the body's surface area.
_SIZE_POWER = 1.4
# The left ventricle's cavity and wall at ED, in mL for 1 m², around which real hearts lie.
_USUAL_SIZE_ML = 115
# From a newborn to a very large adult.
_BODY_RANGE_M2 = (0.2, 2.6)
# The usual `length_over_width`.
_USUAL_LENGTH = 1.05


def base_lost(exam: Exam) -> Signs:
    """The base descends as the heart empties. So at ES, a whole stack's first slice lies above both ventricles."""
    right, muscles = exam.column("rv_voxels"), exam.column("trabeculae_voxels")[ED]
    return {
        "right_first_at_es": _relative(right[ES])[0],
        "present_at_es": _smoothed_log_odds(exam.column("lv_presence")[ES, 0]),
        "papillary_muscle": np.sqrt(_relative(muscles)[0]),
        "wall_at_es": _relative(exam.wall[ES])[0],
        "short": -np.log(exam.length_over_width),
    }


def apex_lost(exam: Exam) -> Signs:
    left = exam.left.sizes
    return {
        "last_at_ed": np.sqrt(_relative(left[ED])[-1]),
        "last_at_es": np.sqrt(_relative(left[ES])[-1]),
        "outside_at_ed": _relative((left + exam.wall)[ED])[-1],
        "right_last_at_ed": np.sqrt(_relative(exam.column("rv_voxels")[ED])[-1]),
        "short": -np.log(exam.length_over_width),
    }


def level_twice(exam: Exam) -> Signs:
    likeness, steps = map(exam.between_slices, ("previous_likeness", "previous_steps"))
    unlikeness = np.log(1.02 - likeness)
    return {
        "most_alike_nearby": _below_nearby(unlikeness).clip(-0.3, 1.5),
        "more_alike_than_others": np.maximum(_median(unlikeness) - unlikeness, 0),
        "short_step": (1 - steps).clip(0, 1.5),
    }


def level_skipped(exam: Exam) -> Signs:
    likeness, steps = map(exam.between_slices, ("previous_likeness", "previous_steps"))
    likeness = np.log(likeness.clip(0.05))
    return {
        "long_step": (steps - 1).clip(0, 1),
        "less_alike_than_others": (_median(likeness) - likeness).clip(0, 0.8),
        "least_alike_nearby": _below_nearby(likeness).clip(-0.3, 0.6),
        "short": -np.log(exam.length_over_width),
    }


def out_of_time(exam: Exam) -> Signs:
    """A cine shows a slice's timing. A slice that isn't gated also changes less, and empties less, than the rest.

    A scarred wall empties less too, but the rest of its picture still moves.
    """
    (ed, es), agreement = exam.left.sizes, exam.column("timing_agreement")[ED]
    # The basal slices are left out, since the base moves through them.
    emptying = np.where((ed > 0) & (np.cumsum(es > 0) > 0), (ed - es) / (ed + 0.02), np.nan)
    lag = np.nan_to_num(_median(emptying) - emptying).clip(0, 0.8)
    change = np.log(1.005 - exam.column("frame_likeness")[ED])
    beside = np.pad(change, 1, "reflect")
    return {
        "disagreement": np.nan_to_num(0.3 - agreement).clip(0, 0.3),
        "stiller_than_beside": ((beside[:-2] + beside[2:]) / 2 - change).clip(0, 1.5),
        "empties_less": lag,
        "empties_less_untimed": lag * np.isnan(agreement),
    }


def part_of_beat(exam: Exam) -> Signs:
    """A whole beat ends where it began, and takes about a third of its time to empty.

    A source that names its ED and ES has no `cavity_gap`, and no such signs.
    """
    stack = exam.stack
    frames, cavity_gap = stack["n_frames"] or 1, stack.get("cavity_gap")
    found, es_time = cavity_gap is not None, (stack.get("es_frame") or 0) / frames
    return {
        "phases_found": found,
        "beat_gap": found * (stack.get("beat_gap") or cavity_gap or 0),
        "cavity_gap": cavity_gap or 0,
        "early_es": found * max(0.3 - es_time, 0),
        "late_es": found * max(es_time - 0.6, 0),
        "few_frames": found * max(np.log(8 / frames), 0),
    }


def axes_mixed(exam: Exam) -> Signs:
    """The frames of a slice are far more alike than two slices are, and a ventricle has one widest part."""
    likeness = exam.between_slices("previous_likeness")
    # One ruined slice is no sign of this, though it leaves a hole and is unlike both of its neighbours.
    outer = ndimage.median_filter(_relative((exam.left.sizes + exam.wall)[ED]), 3)
    frames, slices = (np.log(1.02 - _median(values)) for values in (exam.column("frame_likeness")[ED], likeness))
    return {
        "frames_differ_as_slices_do": max(frames - slices + 0.7, 0),
        "dip_in_size": (without_gaps(outer) - outer).max(),
        "break_in_order": np.fmax.reduce(_below_nearby(likeness), initial=0),
        "odd_length": abs(np.log(exam.length_over_width / _USUAL_LENGTH)),
        "beat_gap": exam.stack.get("beat_gap") or 0,
    }


def poor_slice(exam: Exam) -> Signs:
    """An artefact or a blank image spoils a slice in both phases. A doubtful end of the ventricle seldom does."""
    inside = exam.column("lv_presence").max(0) >= PRESENT
    risk, doubt = _smoothed_log_odds(exam.column("risk")), np.log(1.02 - exam.column("expected_cavity_dice"))
    sharpness = np.log(exam.column("relative_sharpness")).mean(0)
    signs = {
        "lower_risk": risk.min(0),
        "higher_risk_inside": np.where(exam.left.at_an_end, risk.min(0), risk).max(0),
        "unsure_cavity": doubt.min(0),
        "odd_sharpness": np.abs(sharpness).clip(max=1),
        "size_jump": exam.column("size_jump").max(0),
        "between_the_ends": ~exam.left.at_an_end.all(0),
    }
    return {name: np.where(inside, values, np.nan) for name, values in signs.items()}


def unlike_heart(exam: Exam) -> Signs:
    """A real ventricle stands out from its wall, has a right one beside it, and beats, however weakly."""
    sizes = exam.left.sizes
    weights = sizes / sizes.sum()

    def mean(name: str) -> float:
        return float(np.nansum(exam.column(name) * weights))

    return {
        "faintness": max(2 - mean("blood_contrast"), 0),
        "unsure_cavity": np.log(1.01 - mean("expected_cavity_dice")),
        "unsure_wall": np.log(1.01 - mean("expected_myocardium_dice")),
        "stillness": -np.log(np.abs(sizes[ED] - sizes[ES]).sum().clip(0.01, 0.15)),
        "still_picture": (-1.5 - np.log(1.005 - mean("frame_likeness"))).clip(0),
        "no_right_ventricle": max(0.15 - exam.column("rv_voxels")[ED].sum() / exam.left.edv_voxels, 0),
        "slices_alike": max(-1.5 - np.log(1.02 - _median(exam.between_slices("previous_likeness"))), 0),
    }


def wrong_size(exam: Exam) -> Signs:
    """Hearts differ so much that only the patient's size can show a wrong spacing.

    Where that size is unknown, the patient is taken to be whoever the heart would fit best.
    """
    ml = (exam.stack.get("edv_ml") or np.nan) * (1 + exam.wall[ED].sum())
    fitting_m2 = (ml / _USUAL_SIZE_ML) ** (1 / _SIZE_POWER)
    size = _SIZE_POWER * np.log(fitting_m2 / (exam.stack.get("bsa_m2") or np.clip(fitting_m2, *_BODY_RANGE_M2)))
    large, small, length = np.fmax(size, 0), np.fmax(-size, 0), np.log(exam.length_over_width / _USUAL_LENGTH)
    return {
        "large": large**2,
        "small": small**2,
        "large_and_short": large * np.fmax(-length, 0),
        "small_and_long": small * np.fmax(length, 0),
    }


def _relative(values: Array) -> Array:
    return values / (values.max() or 1)


def _below_nearby(values: Array) -> Array:
    """Return how far each value lies below the lowest of the two on either side of it."""
    around = np.pad(values, 2, constant_values=np.nan)
    return np.fmin.reduce([around[:-4], around[1:-3], around[3:-1], around[4:]]) - values


def _smoothed_log_odds(chance: Array) -> Array:
    """Return the log odds with 0.005 added to both sides. Bundles are fitted to these, and not to clipped ones."""
    return np.log((chance + 0.005) / (1.005 - chance))


def _median(values: Array) -> float:
    known = values[~np.isnan(values)].tolist()
    return statistics.median(known) if known else np.nan
