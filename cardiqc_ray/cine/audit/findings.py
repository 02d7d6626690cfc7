"""How far a reference mask of one slice is from the model's, and what the difference looks like."""

from collections.abc import Collection
from typing import TypedDict

import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.shapes import dice

# A model that is sure of itself, and a Dice of 0.75.
SUSPECT_FROM = 0.25
_SHIFT_IN_RADII = 0.15
_OTHER_SIZE_RATIO = 1.25


class AuditScores(TypedDict):
    suspicion: float
    disagreement: float
    cavity_dice: float | None
    myocardium_dice: float | None
    finding: str | None


def audit_slice(model: LabelMap, reference: LabelMap, risk: float, labelled: Collection[Label]) -> AuditScores:
    """Compare a slice's reference mask with the model's, in the structures that the reference has `labelled`.

    Suspicion is (1 − the lower Dice) × (1 − risk). Trabeculae count as cavity, since `risk` says nothing of them.
    """
    pairs = {}
    if Label.CAVITY in labelled:
        pairs["cavity"] = model.cavity, reference.cavity
    if Label.COMPACT in labelled:
        pairs["myocardium"] = model.myocardium, reference.myocardium
    scores = {name: dice(*pair) for name, pair in pairs.items()}
    worst = min(scores, key=scores.__getitem__)
    suspicion = (1 - scores[worst]) * (1 - risk)
    return {
        "cavity_dice": scores.get("cavity"),
        "myocardium_dice": scores.get("myocardium"),
        "disagreement": 1 - scores[worst],
        "suspicion": suspicion,
        "finding": _finding(pairs, worst) if suspicion >= SUSPECT_FROM else None,
    }


def _finding(pairs: dict[str, tuple[Array, Array]], worst: str) -> str:
    model_heart, reference_heart = (np.any(regions, axis=0) for regions in zip(*pairs.values(), strict=True))
    if not reference_heart.any():
        return f"the reference is blank, and the model finds a {'ventricle' if len(pairs) > 1 else worst}"
    if not model_heart.any():
        return f"the model finds no {'ventricle' if len(pairs) > 1 else worst} where the reference has one"
    if len(pairs) > 1:
        (cavity, reference_cavity), (wall, reference_wall) = pairs.values()
        if min(dice(cavity, reference_wall), dice(wall, reference_cavity)) > 0.5:
            return "the reference has cavity and myocardium the other way round"
    for name, (modelled, referenced) in pairs.items():
        if modelled.any() != referenced.any():
            return f"only the {'model' if modelled.any() else 'reference'} has a {name}"
    shift = float(np.linalg.norm(np.argwhere(model_heart).mean(0) - np.argwhere(reference_heart).mean(0)))
    if shift > max(1.5, _SHIFT_IN_RADII * np.sqrt(model_heart.sum() / np.pi)) and _alike_in_size(
        model_heart, reference_heart
    ):
        return f"the reference lies {shift:.0f} pixels from the model's mask"
    modelled, referenced = pairs[worst]
    if not _alike_in_size(modelled, referenced):
        return f"the reference's {worst} has {referenced.sum() / modelled.sum():.0%} of the area of the model's"
    return f"the reference's {worst} has another outline than the model's"


def _alike_in_size(first: Array, other: Array) -> bool:
    return bool(1 / _OTHER_SIZE_RATIO < first.sum() / other.sum() < _OTHER_SIZE_RATIO)
