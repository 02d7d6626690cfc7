"""Fits presence, on slices whose networks never saw their patient.

A data set's stacks all tend to end alike: ACDC's seldom go on into the atria at ED. So presence also learns from copies
that are extended, cut short, or hold one phase's contoured slices alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cardiqc_ray.cine.bundle import Networks
from cardiqc_ray.cine.presence.model import Presence, Regression
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.corruption import CorruptedCase
from cardiqc_ray.cine.training.predictions import predict_cases
from cardiqc_ray.cine.types import Prediction, Terms, Ventricle
from cardiqc_ray.core.config import Recipe
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.learn.logistic import fit_near
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.methods.shapes import slice_areas
from cardiqc_ray.methods.stack_shape import MIN_SLICES, base_comes_first

# The prior's standard deviation for the change in log odds: for all slices, and for one standard deviation of a term.
_INTERCEPT_SD = 2.0
_WEIGHT_SD = 0.4
# The weight of a copy's slices, beside 1 for those of a stack as it was scanned.
_EXTENDED_WEIGHT = 0.5
_SHORTENED_WEIGHT = 0.25
_MOST_ADDED_SLICES = 3
# A data set in which fewer stacks than this go beyond the ventricle was cut down to its contours.
_LEAST_SHARE_BEYOND = 0.1
_LABEL_OF: dict[Ventricle, Label] = {"left_ventricle": Label.CAVITY, "right_ventricle": Label.RIGHT_VENTRICLE}


class Example(NamedTuple):
    """One ventricle in the slices of one frame: their terms, and whether the reference has it `drawn` there."""

    ventricle: Ventricle
    terms: Terms
    drawn: Array
    weight: float
    fold: int


@dataclass(frozen=True)
class FittedPresence:
    """Presence as fitted on all patients, and for each fold as fitted without it."""

    whole: Presence
    without_fold: list[Presence]


def fit_presence(
    cases: Sequence[Case],
    fold_of: Mapping[str, int],
    blind: Sequence[Networks],
    recipe: Recipe,
    prior: Presence,
    workers: Workers,
) -> FittedPresence:
    """Move presence from `prior` as far as the cases justify. `blind` has the networks that never saw each fold.

    Networks that see single slices keep the prior, since their masks stay as published.
    """
    stacks = list(teaching_stacks(cases)) if recipe.segmenter.sees_stacks else []
    shown = [(fold_of[case.patient], CorruptedCase(case)) for case, _ in stacks]
    models = [(recipe, networks) for networks in blind]
    predictions = predict_cases(workers, "Finding the base and the apex", models, shown) if shown else []
    examples = [
        example
        for (case, weight), prediction in zip(stacks, predictions, strict=True)
        for example in examples_of(case, prediction, weight, fold_of[case.patient])
    ]
    others = ([example for example in examples if example.fold != fold] for fold in range(len(blind)))
    return FittedPresence(moved_towards(prior, examples), [moved_towards(prior, part) for part in others])


def goes_beyond_ventricle(labels: LabelMap) -> bool:
    """Tell whether a stack shows where its ventricle ends. Many data sets hold only their contoured slices."""
    return bool(labels.cavity.any() and not labels.ventricle.any((1, 2)).all())


def teaching_stacks(cases: Sequence[Case]) -> Iterator[tuple[Case, float]]:
    """Yield the cases whose data set shows where the bundle should end a ventricle, and copies, each with a weight."""
    cases, beyond = [case for case in cases if case.has_bundle_convention], defaultdict[str | None, list[bool]](list)
    for case in cases:
        beyond[case.data_set].append(any(map(goes_beyond_ventricle, case.labels)))
    telling = (case for case in cases if np.mean(beyond[case.data_set]) >= _LEAST_SHARE_BEYOND)
    for number, case in enumerate(telling):
        yield replace(case, cine=None), 1
        if Phase.ES in case.stack.phases:
            yield from _copies(case, number)


def _copies(case: Case, number: int) -> Iterator[tuple[Case, float]]:
    """Copy a pair of ED and ES with other ends. Successive values of `number` take turns through the choices."""
    order = np.arange(len(case.labels[0]))[:: 1 if base_comes_first(case.labels) else -1]
    es = case.stack.phases[Phase.ES]
    if atrial := int(case.labels[es].values[order].any((1, 2)).argmax()):
        count = 1 + number % _MOST_ADDED_SLICES
        slices = np.concatenate([order[np.arange(count) * atrial // count], order])
        frames = np.where(np.arange(len(slices)) < count, es, np.arange(len(case.labels))[:, None])
        yield _rearranged(case, frames, slices), _EXTENDED_WEIGHT
    drawn = order[case.labels[es].ventricle[order].any((1, 2))]
    if len(kept := drawn[number % 2 : len(drawn) - number // 2 % 2]) >= MIN_SLICES:
        yield _rearranged(case, np.arange(len(case.labels))[:, None], kept), _SHORTENED_WEIGHT
    for phase, frame in case.stack.phases.items():
        labels = case.labels[frame]
        contoured = labels.right_ventricle if number % 2 and labels.right_ventricle.any() else labels.ventricle
        if len(kept := np.flatnonzero(contoured.any((1, 2)))) >= MIN_SLICES:
            still = _rearranged(case, np.array([[frame]]), kept)
            stack = replace(still.stack, phases={Phase.SINGLE: 0}, frame_numbers=(0,))
            yield replace(still, stack=stack, named=phase), _SHORTENED_WEIGHT


def _rearranged(case: Case, frames: Array, slices: Array) -> Case:
    """Make a case of the images at these indices, which broadcast to (frame, slice)."""
    labels = np.stack([labels.values for labels in case.labels])[frames, slices]
    stack = replace(case.stack, pixels=case.stack.pixels[frames, slices], missing_slices=(), missing_images=())
    return replace(case, stack=stack, labels=tuple(map(LabelMap, labels)), cine=None)


def examples_of(case: Case, prediction: Prediction, weight: float, fold: int) -> Iterator[Example]:
    """Pair the terms of each phase with its reference, for the ventricles that this has drawn."""
    for phase, frame in case.stack.phases.items() if prediction.has_heart else ():
        mask = prediction.phases[phase]
        for ventricle, terms in mask.presence_terms.items():
            drawn = slice_areas(case.labels[frame].region(ventricle)) > 0
            if _LABEL_OF[ventricle] in case.labelled_in[frame] and drawn.any():
                yield Example(ventricle, terms, drawn[list(mask.shown)], weight, fold)


def moved_towards(prior: Presence, examples: Sequence[Example]) -> Presence:
    """Fit each ventricle's regression near the prior's. With few examples it stays close, and with none the same."""

    def moved(ventricle: Ventricle) -> Regression:
        start = prior.of(ventricle)
        if not (own := [example for example in examples if example.ventricle == ventricle]):
            return start
        names = list(own[0].terms)
        weights, intercept = fit_near(
            [start.weights.get(name, 0) for name in names],
            start.intercept,
            np.vstack([np.column_stack([example.terms[name] for name in names]) for example in own]),
            np.concatenate([example.drawn for example in own]),
            (_INTERCEPT_SD, _WEIGHT_SD),
            np.concatenate([np.full(len(example.drawn), example.weight) for example in own]),
        )
        return Regression(weights=dict(zip(names, weights.tolist(), strict=True)), intercept=intercept)

    return Presence(left_ventricle=moved("left_ventricle"), right_ventricle=moved("right_ventricle"))
