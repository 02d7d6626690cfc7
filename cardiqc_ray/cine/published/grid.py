"""The published grid search over classifiers, which scores each by its cross-validated macro-F1."""

import hashlib
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from cardiqc_ray.cine.training.records import GridScore
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location

SEED = 42
FOLDS = 5
# Each model's class, and the values that are tried for each of its settings.
_MODELS: dict[str, tuple[Callable[..., BaseEstimator], dict[str, list[object]]]] = {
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
_TREE_COUNT_SETTINGS = ("n_estimators", "max_iter")


@dataclass(frozen=True)
class Examples:
    """Slices' features and quality labels. Folds are cut by patient, or by slice if the `patients` aren't known."""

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
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns of a class with few members.
            return [parts for parts in splitter.split(self.features, self.labels, self.patients) if len(parts[1])]


def macro_f1(truth: Sequence[str] | Array, predicted: Sequence[str] | Array) -> float:
    return float(f1_score(truth, predicted, average="macro", zero_division=0))


def fit_classifier(model: str, settings: Mapping[str, object], examples: Examples) -> Pipeline:
    """Fit a scaler and a classifier. If all the examples are of one class, the classifier always predicts it."""
    several = len(set(examples.labels)) > 1
    classifier = _MODELS[model][0](**settings, random_state=SEED) if several else DummyClassifier()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        return make_pipeline(StandardScaler(), classifier).fit(examples.features, examples.labels)


@dataclass(frozen=True)
class GridTrial:
    """Cross-validates one model under several `settings`, which differ only in a rising number of trees."""

    name: str
    model: str
    settings: list[dict[str, object]]
    result: Location

    @property
    def done(self) -> bool:
        return self.result.exists()

    def __call__(self, examples: Examples, gpu: bool, threads: int, report: Callable[[dict[str, float]], None]) -> None:
        with config_context(assume_finite=True, skip_parameter_validation=True), threadpool_limits(1):
            scores = [self._score_fold(examples[training], examples[held]) for training, held in examples.folds()]
        write_json(self.result, np.mean(scores, axis=0).tolist())

    def _score_fold(self, training: Examples, held: Examples) -> list[float]:
        pipeline, scores = fit_classifier(self.model, self.settings[0], training), []
        for index, settings in enumerate(self.settings):
            if index and not isinstance(pipeline[-1], DummyClassifier):
                pipeline[-1].set_params(**settings, warm_start=True)
                pipeline.fit(training.features, training.labels)
            scores.append(macro_f1(held.labels, pipeline.predict(held.features)))
        return scores


def plan_grid(examples: Examples, size: str, folder: Location) -> list[GridTrial]:
    """Divide the grid into trials. The grid of size `small` has only each model's first settings."""
    content = [examples.features.tolist(), examples.labels.tolist(), [held.tolist() for _, held in examples.folds()]]
    key, trials = hashlib.sha256(repr([content, size]).encode()).hexdigest()[:12], []
    for model, (_, grid) in _MODELS.items():
        alike = defaultdict(list)
        for settings in ParameterGrid(
            {name: values[:1] if size == "small" else values for name, values in grid.items()}
        ):
            alike[repr({name: value for name, value in settings.items() if name not in _TREE_COUNT_SETTINGS})].append(
                settings
            )
        trials += [
            GridTrial(f"{model}-{k}", model, settings, folder / key / f"{model}-{k}.json")
            for k, settings in enumerate(alike.values())
        ]
    return trials


def grid_scores(trials: Sequence[GridTrial]) -> list[GridScore]:
    return [
        GridScore(model=trial.model, settings=settings, cv_macro_f1=score)
        for trial in trials
        for settings, score in zip(trial.settings, json.loads(trial.result.read_bytes()), strict=True)
    ]


def search_grid(examples: Examples, size: str, folder: Location, workers: Workers) -> list[GridScore]:
    """Score every setting of the grid. `folder` keeps the results, so a search that was stopped goes on."""
    trials = plan_grid(examples, size, folder)
    workers.run("Searching the classifier grid", trials, examples, gpu=False)
    return grid_scores(trials)


def best_of_each_model(scores: Sequence[GridScore]) -> list[GridScore]:
    """Pick each model's best settings, and put the best model first."""
    by_score = itemgetter("cv_macro_f1")
    best = (max((row for row in scores if row["model"] == model), key=by_score) for model in _MODELS)
    return sorted(best, key=by_score, reverse=True)


def with_test_scores(best: Sequence[GridScore], training: Examples, test: Examples) -> list[GridScore]:
    """Fit each classifier on all of `training`, and add its macro-F1 on `test`. The first is marked as chosen."""
    rows = []
    for rank, row in enumerate(best):
        predicted = fit_classifier(row["model"], row["settings"], training).predict(test.features)
        rows.append(row | {"test_macro_f1": macro_f1(test.labels, predicted), "chosen": rank == 0})
    return rows
