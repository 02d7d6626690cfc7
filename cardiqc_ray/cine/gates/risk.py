"""The quality gate: from a slice's features to the chance that its mask is unreliable, and why.

It learns from slices whose networks never saw their patient, and from copies of them with noise, ghosts, blur, dropout
or an open ring. The copies together weigh a tenth of the real slices, so `risk` stays near the real rate of failure.
The threshold is at most 0.5.

It is fitted on one fold's networks at a time, and then judges the mean of all, whose masks are a little better. Only
the final test shows the effect of that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cardiqc_ray.cine.rows import CineSlice
from cardiqc_ray.cine.types import Verdict
from cardiqc_ray.core.types import Array


def _shortfall(score: float) -> float:
    return math.log(1.02 - score)


# A mask and an empty slice go wrong in different ways, so each has terms of its own, which are 0 for the other.
# None depends on spacing or on the order of the slices.
_MASK_TERMS: dict[str, Callable[[CineSlice], float]] = {
    "cavity_doubt": lambda row: _shortfall(row["expected_cavity_dice"]),
    "myocardium_doubt": lambda row: _shortfall(row["expected_myocardium_dice"]),
    "view_disagreement": lambda row: _shortfall(row["view_agreement"]),
    "detector_doubt": lambda row: 1 - min(row["lv_confidence"], row["cavity_confidence"]),
    "box_disagreement": lambda row: 1 - row["box_agreement"],
    "ring_opening": lambda row: 1 - row["ring_closure"],
    "smallness": lambda row: -math.log(row["relative_cavity"] + 0.02),
    "at_an_end": lambda row: not row["interior"],
    "faintness": lambda row: -min(row["blood_contrast"], 3),
    "thick_wall": lambda row: max(row["wall_share"] - 0.5, 0),
    "size_jump": lambda row: row["size_jump"],
    "unlike_neighbours": lambda row: 1 - row["neighbour_agreement"] if row["segmented_neighbours"] else 0,
    "odd_contrast": lambda row: abs(math.log(row["relative_rms_contrast"])),
    "graininess": lambda row: max(math.log(row["relative_sharpness"]), 0),
    "blurriness": lambda row: max(-math.log(row["relative_sharpness"]), 0),
    "entropy": lambda row: row["entropy_crop"] - 7,
}
_EMPTY_SLICE_TERMS: dict[str, Callable[[CineSlice], float]] = {
    "empty": lambda row: 1,
    "empty_but_suspected": lambda row: min(row["peak_probability"], 0.5),
    "empty_but_detected": lambda row: row["lv_confidence"],
    "empty_beside_ventricle": lambda row: row["segmented_neighbours"],
    "empty_inside_ventricle": lambda row: row["interior"],
    "empty_log_peak": lambda row: math.log(row["peak_probability"] + 0.002),
    "empty_at_apex": lambda row: row["position"] > 0.5,
}
TERMS = (*_MASK_TERMS, *_EMPTY_SLICE_TERMS)
WITHOUT_DETECTOR = tuple(
    name for name in TERMS if name not in ("detector_doubt", "box_disagreement", "empty_but_detected")
)

_CAUSES: tuple[tuple[Callable[[CineSlice], bool], str], ...] = (
    (lambda row: row["relative_cavity"] == 0, "muscle is seen, but no cavity"),
    (
        lambda row: row["wall_share"] > 0 and row["ring_closure"] < 0.95,
        "the myocardium doesn't close around the cavity",
    ),
    (lambda row: 0 < row["relative_cavity"] < 0.25 and row["towards_apex"], "the cavity is small, as at the apex"),
    (lambda row: 0 < row["relative_cavity"] < 0.25 and not row["towards_apex"], "the cavity is small for the base"),
    (lambda row: not row["interior"] and row["relative_cavity"] >= 0.25, "the ventricle ends in or near this slice"),
    (lambda row: 0 < row["blood_contrast"] < 1.5, "blood and muscle are hard to tell apart (noise, blur or artefact)"),
    (lambda row: row["relative_sharpness"] < 0.6, "the image is more blurred than the other slices"),
    (lambda row: row["relative_sharpness"] > 1.6, "the image is noisier than the other slices"),
    (lambda row: row["size_jump"] > 0.25, "the ventricle's size doesn't fit the slices on either side"),
    (lambda row: row["lv_confidence"] < 0.5, "the detector is unsure that this is the left ventricle"),
    (lambda row: row["view_agreement"] < 0.85, "the networks disagree about the outline"),
)


def terms(features: Sequence[CineSlice], names: Sequence[str]) -> Array:
    def value(row: CineSlice, name: str) -> float:
        table = _MASK_TERMS if row["segmented"] else _EMPTY_SLICE_TERMS
        return table[name](row) if name in table else 0

    return np.array([[value(row, name) for name in names] for row in features], float)


def reason(row: CineSlice) -> str:
    """Say what a reader can see wrong with a rejected slice."""
    if not row["segmented"]:
        if row["interior"]:
            return "no ventricle was found here, though there is one on both sides"
        return "no ventricle was found here, but it may reach into this slice"
    return "; ".join(text for applies, text in _CAUSES if applies(row)) or "the wall is thin or its edges are unclear"


class Classifier(Protocol):
    def predict_proba(self, terms: Array, /) -> Array: ...


@dataclass(frozen=True)
class Gate:
    """The gate on `risk`. It rejects a slice above `max_risk`, and calls its quality `high` up to `high_risk`."""

    classifier: Classifier
    terms: tuple[str, ...]
    max_risk: float
    high_risk: float

    def risks(self, features: Sequence[CineSlice]) -> Array:
        return self.classifier.predict_proba(terms(features, self.terms))[:, 1]

    def judge(self, features: Sequence[CineSlice]) -> list[Verdict]:
        return self.verdicts(features, self.risks(features))

    def verdicts(self, features: Sequence[CineSlice], risks: Array) -> list[Verdict]:
        return [
            Verdict("low", risk, False, reason(row))
            if risk > self.max_risk
            else Verdict("medium" if risk > self.high_risk else "high", risk, True, None)
            for row, risk in zip(features, risks.tolist(), strict=True)
        ]
