"""The published search over classifiers, scored by cross-validated macro-F1."""

import hashlib
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location

SEED, FOLDS = 42, 5
_MODELS: dict[str, tuple[Callable[..., Any], dict[str, list[Any]]]] = {
    "random_forest": (
        RandomForestClassifier,
        {
            "n_estimators": [50, 100, 200],
            "max_depth": [5, 10, 15],
            "min_samples_split": [5, 10, 20],
            "min_samples_leaf": [2, 4, 8],
        },
    ),
    "gradient_boosting": (
        partial(HistGradientBoostingClassifier, early_stopping=False),
        {
            "learning_rate": [0.05, 0.1],
            "max_iter": [200, 300],
            "max_depth": [5, 10, 15],
            "min_samples_leaf": [10, 20],
            "l2_regularization": [0.1, 0.5, 1.0],
        },
    ),
    "svc": (SVC, {"C": [0.1, 1, 10], "gamma": ["scale", "auto", 0.01, 0.1]}),
    "mlp": (
        partial(MLPClassifier, max_iter=1000),
        {
            "hidden_layer_sizes": [[100], [100, 50]],
            "activation": ["relu", "tanh"],
            "alpha": [1e-4, 1e-3],
            "learning_rate_init": [1e-3, 1e-2],
        },
    ),
}
# A larger ensemble starts with the trees of the smaller, so one trial grows through both.
_GROWING = ("n_estimators", "max_iter")


@dataclass(frozen=True)
class Examples:
    """Without `patients`, folds are cut by slice."""

    features: Array
    labels: Array
    patients: Array | None = None

    def __getitem__(self, rows: Array) -> "Examples":
        return Examples(self.features[rows], self.labels[rows], None if self.patients is None else self.patients[rows])

    def folds(self) -> list[tuple[Array, Array]]:
        if self.patients is None:
            splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=SEED)
        else:
            splitter = StratifiedGroupKFold(min(FOLDS, len(set(self.patients))), shuffle=True, random_state=SEED)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a class with few members.
            return [parts for parts in splitter.split(self.features, self.labels, self.patients) if len(parts[1])]


def macro_f1(truth: Sequence[str] | Array, predicted: Sequence[str] | Array) -> float:
    return float(f1_score(truth, predicted, average="macro", zero_division=0))


def fitted(model: str, settings: Row, examples: Examples) -> Any:
    """A scaler and a classifier. Examples of one class give one that always names it."""
    several = len(set(examples.labels)) > 1
    classifier = _MODELS[model][0](**settings, random_state=SEED) if several else DummyClassifier()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        return make_pipeline(StandardScaler(), classifier).fit(examples.features, examples.labels)


@dataclass(frozen=True)
class GridTrial:
    """`settings` differ only in the number of trees, which rises."""

    name: str
    model: str
    settings: list[Row]
    result: Location

    @property
    def done(self) -> bool:
        return self.result.exists()

    def __call__(self, examples: Examples, gpu: bool, threads: int, report: Callable[[dict[str, float]], None]) -> None:
        with config_context(assume_finite=True, skip_parameter_validation=True), threadpool_limits(1):
            scores = [self._fold(examples[training], examples[held]) for training, held in examples.folds()]
        write_json(self.result, np.mean(scores, axis=0).tolist())

    def _fold(self, training: Examples, held: Examples) -> list[float]:
        pipeline, scores = fitted(self.model, self.settings[0], training), []
        for index, settings in enumerate(self.settings):
            if index and not isinstance(pipeline[-1], DummyClassifier):
                pipeline[-1].set_params(**settings, warm_start=True)
                pipeline.fit(training.features, training.labels)
            scores.append(macro_f1(held.labels, pipeline.predict(held.features)))
        return scores


def plan_grid(examples: Examples, size: str, folder: Location) -> list[GridTrial]:
    """The `small` grid has each model's first settings alone."""
    content = [examples.features.tolist(), examples.labels.tolist(), [held.tolist() for _, held in examples.folds()]]
    key, trials = hashlib.sha256(repr([content, size]).encode()).hexdigest()[:12], []
    for model, (_, grid) in _MODELS.items():
        alike = defaultdict(list)
        for settings in ParameterGrid(
            {name: values[:1] if size == "small" else values for name, values in grid.items()}
        ):
            alike[repr({name: value for name, value in settings.items() if name not in _GROWING})].append(settings)
        trials += [
            GridTrial(f"{model}-{k}", model, own, folder / key / f"{model}-{k}.json")
            for k, own in enumerate(alike.values())
        ]
    return trials


def grid_scores(trials: Sequence[GridTrial]) -> list[Row]:
    return [
        {"model": trial.model, "settings": settings, "cv_macro_f1": score}
        for trial in trials
        for settings, score in zip(trial.settings, json.loads(trial.result.read_bytes()), strict=True)
    ]


def best_of_each(scores: Sequence[Row]) -> list[Row]:
    """Each model's best settings, the best model first."""
    best = (max((row for row in scores if row["model"] == model), key=_score) for model in _MODELS)
    return sorted(best, key=_score, reverse=True)


def _score(row: Row) -> float:
    return row["cv_macro_f1"]
