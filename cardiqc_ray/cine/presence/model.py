"""The fitted model of presence, as a bundle stores it."""

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from cardiqc_ray.cine.types import Terms, Ventricle
from cardiqc_ray.core.types import Array

# A ventricle is in a slice's mask from this presence up.
PRESENT = 0.5


class Regression(BaseModel):
    """A logistic regression, with a weight for each term by its name. By default it repeats the networks' peak."""

    weights: dict[str, float] = {"peak": 1}
    intercept: float = 0

    def chances(self, terms: Terms) -> Array:
        return expit(sum(weight * terms[name] for name, weight in self.weights.items()) + self.intercept)


class Presence(BaseModel):
    """A regression for each ventricle. Unfitted, it leaves the decision to the networks."""

    left_ventricle: Regression = Regression()
    right_ventricle: Regression = Regression()

    def of(self, ventricle: Ventricle) -> Regression:
        return self.left_ventricle if ventricle == "left_ventricle" else self.right_ventricle

    def decides(self, ventricle: Ventricle) -> bool:
        return self.of(ventricle) != Regression()


def without_gaps(chances: Array) -> Array:
    """Raise each slice's chance to that of a ventricle on both sides of it, however poor its own image is."""
    return np.minimum(np.maximum.accumulate(chances), np.maximum.accumulate(chances[::-1])[::-1])
