"""The fitted verdict as a bundle stores it, and the errors that it expects in an exam's measures."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from cardiqc_ray.cine.verdict.causes import CAUSES
from cardiqc_ray.cine.verdict.exam import Exam, Side, VentricleSlices
from cardiqc_ray.cine.verdict.signs import Signs
from cardiqc_ray.core.intervals import COVERAGE
from cardiqc_ray.core.types import Array
from cardiqc_ray.methods.error_sum import ErrorSum

# EF's error is in points, and those of EDV and ESV are in percent of EDV.
Measure = Literal["ef", "edv", "esv"]
MEASURES: tuple[Measure, ...] = get_args(Measure)


class Hazard(NamedTuple):
    """One cause in one ventricle: its chance at each of its places, and how far it would move each measure there."""

    chances: Array
    stakes: dict[Measure, Array]
    slices: Array | None


class Detector(BaseModel):
    """A logistic regression on a cause's signs. Each has a mean, which stands in if it is unknown, and a weight."""

    signs: dict[str, tuple[float, float]]
    intercept: float

    def chance(self, signs: Signs) -> Array:
        means, weights = np.array(list(self.signs.values())).T
        values = np.column_stack(np.broadcast_arrays(*(signs[name] for name in self.signs))) - means
        return expit(np.where(np.isnan(values), 0, values) @ weights + self.intercept)


class Spread(BaseModel):
    """How far one measure may be off. A cause that strikes makes a normal error, of its weight times its stake.

    `convention` is the weight of one more error, which widens the interval but has no say in trust. It is how
    differently other hospitals draw, which no image shows and no review mends.
    """

    weights: dict[str, float]
    convention: float = 0

    def reach(self, errors: ErrorSum, measure: Measure, ef_percent: float) -> float:
        """Return how far the interval reaches to either side."""
        return errors.plus(self.convention * convention_stake(measure, ef_percent)).reach(COVERAGE)

    def errors(self, hazards: Mapping[str, Hazard], measure: Measure) -> ErrorSum:
        chances = np.concatenate([hazard.chances for hazard in hazards.values()])
        scales = np.concatenate([self.weights.get(name, 0) * one.stakes[measure] for name, one in hazards.items()])
        counts = chances * scales > 1e-4
        return ErrorSum.of(chances[counts], scales[counts])


class Limit(BaseModel):
    """A measure is trusted if it is further than `reach` from the reference with no more than this `chance`."""

    reach: float
    chance: float


class VentricleVerdict(BaseModel):
    limits: dict[Measure, Limit]
    spreads: dict[Measure, Spread]


class VerdictModel(BaseModel):
    """A detector for each kind of harm, and a verdict for each ventricle that had enough references."""

    detectors: dict[str, Detector]
    ventricles: dict[Side, VentricleVerdict]

    def chances(self, exam: Exam) -> dict[str, Array]:
        """Give the chance of each kind of harm, at each of its places."""
        signs = {name: cause.signs for name, cause in CAUSES.items() if cause.signs and name in self.detectors}
        return {name: self.detectors[name].chance(read(exam)) for name, read in signs.items()}


def convention_stake(measure: Measure, ef_percent: float) -> float:
    """Hospitals differ most in the cavity at ES, where a ventricle that empties well packs its trabeculae together."""
    return 0.25 + max(ef_percent, 0) / 100 if measure == "ef" else 1


def hazards_of(exam: Exam, heart: VentricleSlices, detected: Mapping[str, Array]) -> dict[str, Hazard]:
    """List a ventricle's hazards. A cause that needs a detector is left out unless its chances were `detected`."""
    hazards = {}
    for name, cause in CAUSES.items():
        if name in detected or not cause.signs:
            stakes = cause.stakes(exam, heart)
            edv, esv, chances = np.broadcast_arrays(
                *np.atleast_1d(stakes.edv, stakes.esv, detected.get(name, stakes.chance))
            )
            moves: dict[Measure, Array] = {"ef": edv * min(heart.remaining, 1) - esv, "edv": edv, "esv": esv}
            sizes = {measure: 100 * np.abs(move) for measure, move in moves.items()}
            # What can't be computed must not pass for safe.
            hazards[name] = Hazard(np.where(np.isnan(chances), 1.0, chances), sizes, stakes.slices)
    return hazards
