"""Fitting the gate, on patients that no network was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cardiqc_ray.core.types import Array, Observation
from cardiqc_ray.methods.enhancement import window
from cardiqc_ray.models.gate import Gate, terms
from cardiqc_ray.phantom.damage import DAMAGES
from cardiqc_ray.training.cases import Case
from cardiqc_ray.training.scoring import compare_slices

_SHARE_DAMAGED = 0.3
# Damaged copies teach what failure looks like. Together they weigh this much of the real slices,
# so that `risk` stays near the rate of failure in an ordinary archive.
_WEIGHT_OF_DAMAGE = 0.5
# `high` slices hold no more than this share of the unreliable masks.
_MISSED_BY_HIGH = 0.02
_FOLDS = 5


def damaged_copies(cases: Sequence[Case], copies: int, seed: int) -> list[Case]:
    """Each case again, with a random kind and strength of damage in some of its slices."""
    rng, kinds, damaged = np.random.default_rng(seed), list(DAMAGES.values()), []
    for case in list(cases) * copies:
        pixels = np.stack([window(volume, 99) for volume in case.stack.pixels])
        chosen = rng.random(pixels.shape[:2]) < _SHARE_DAMAGED
        for frame, k in np.argwhere(chosen).tolist():
            damage = kinds[rng.integers(len(kinds))]
            pixels[frame, k] = damage(pixels[frame, k], case.labels[frame][k], rng.uniform(0.2, 1.1), rng)
        damaged.append(replace(case, stack=replace(case.stack, pixels=pixels), damaged=chosen))
    return damaged


def fit_gate(cases: Sequence[Case], observations: Sequence[Observation], unreliable_dice: float) -> Gate:
    """Both thresholds come from risks predicted out of fold, with the folds cut by patient."""
    rows = [
        row | {"patient": case.patient, "real": case.damaged is None}
        for case, observation in zip(cases, observations, strict=True)
        for row in compare_slices(case, observation, unreliable_dice)
        if case.damaged is None or case.damaged[case.stack.phases[row["phase"]], row["slice_index"]]
    ]
    features, patients = terms(rows), [row["patient"] for row in rows]
    unreliable, real = (np.array([row[name] for row in rows]) for name in ("unreliable", "real"))
    weights = np.where(real, 1, _WEIGHT_OF_DAMAGE * real.sum() / max(1, (~real).sum()))
    risks = np.empty(len(rows))
    for fitted, held in GroupKFold(min(_FOLDS, len(set(patients)))).split(features, groups=patients):
        risks[held] = _classifier(features[fitted], unreliable[fitted], weights[fitted]).predict_proba(features[held])[
            :, 1
        ]
    return Gate(_classifier(features, unreliable, weights), *_thresholds(risks, unreliable, weights))


def _classifier(features: Array, unreliable: Array, weights: Array) -> Any:
    """An average slice is added once to each class, as a prior, so that a class with no member still has a chance."""
    average = features.mean(0)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.3, max_iter=1000))
    return classifier.fit(
        np.vstack([features, average, average]),
        np.append(unreliable, [False, True]),
        logisticregression__sample_weight=np.append(weights, [0.5, 0.5]),
    )


def _thresholds(risks: Array, unreliable: Array, weights: Array) -> tuple[float, float]:
    """Reject where the share of unreliable masks caught meets the share of good ones kept."""
    if unreliable.all() or not unreliable.any():
        return 0.5, 0.0
    lost, caught, cuts = roc_curve(unreliable, risks, sample_weight=weights, drop_intermediate=False)
    max_risk = float(min(0.5, cuts[np.argmax(caught >= 1 - lost)]))
    return max_risk, float(min(max_risk / 2, cuts[np.argmax(caught >= 1 - _MISSED_BY_HIGH)]))
