"""The risk gate's stored classifier, read without scikit-learn, which takes a worker seconds to import."""

import json
from dataclasses import dataclass
from io import BytesIO
from typing import Self
from zipfile import ZipFile

import numpy as np
from scipy.special import expit

from cardiqc_ray.core.types import Array


@dataclass(frozen=True)
class Logistic:
    """Computes what scikit-learn's pipeline of a StandardScaler and a binary LogisticRegression does."""

    mean: Array
    scale: Array
    weights: Array
    intercept: Array

    @classmethod
    def read(cls, content: bytes) -> Self | None:
        """Read a skops file, which is a zip of arrays and their description. Return None for any other model."""
        with ZipFile(BytesIO(content)) as archive:
            try:
                steps = json.loads(archive.read("schema.json"))["content"]["content"]["steps"]["content"]
                scaler, model = (step["content"][1] for step in steps)
                if (scaler["__class__"], model["__class__"]) != ("StandardScaler", "LogisticRegression"):
                    return None
                parts = (scaler, "mean_"), (scaler, "scale_"), (model, "coef_"), (model, "intercept_")
                files = [step["content"]["content"][name]["file"] for step, name in parts]
            except (KeyError, TypeError, ValueError):
                return None
            return cls(*(np.load(BytesIO(archive.read(name))) for name in files))

    def predict_proba(self, terms: Array) -> Array:
        chance = expit(((terms - self.mean) / self.scale) @ self.weights.T + self.intercept)
        return np.hstack([1 - chance, chance])
