"""`cardiqc fit-gate`: the published classifier grid alone, on a table of features."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cardiqc_ray.cine.published.feature_table import read_features
from cardiqc_ray.cine.published.grid import FOLDS, Examples, best_of_each, fitted, grid_scores, macro_f1, plan_grid
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.outputs import training_into
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config
from cardiqc_ray.storage.tables import write_table


@dataclass(frozen=True)
class GridSearch:
    """`scores` has each model's best settings, the chosen one first."""

    folder: Location
    scores: list[Row]
    notes: list[str]


def fit_gate(
    train: Path,
    test: Path,
    out: Location | str,
    *,
    config: Path | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> GridSearch:
    """Choose a classifier by cross-validation on `train`. `test` is only scored."""
    settings, tables, out = read_config(config), (read_features(train), read_features(test)), locate(out)
    _check(*tables)
    training, held = (
        Examples(
            one.iloc[:, :5].to_numpy(),
            one["quality"].to_numpy(str),
            one["patient"].to_numpy(str) if "patient" in one else None,
        )
        for one in tables
    )
    with training_into(out, "grid", "DIR", address, settings.resources, progress) as (private, workers):
        trials = plan_grid(training, settings.gate.grid, private / "grid")
        workers.run("Searching the classifier grid", trials, training, gpu=False)
        every = grid_scores(trials)
        scores = [
            row
            | {
                "test_macro_f1": macro_f1(
                    held.labels, fitted(row["model"], row["settings"], training).predict(held.features)
                )
            }
            | {"chosen": rank == 0}
            for rank, row in enumerate(best_of_each(every))
        ]
        for name, rows in (("grid", every), ("scores", scores)):
            write_table(out / f"{name}.parquet", [row | {"settings": json.dumps(row["settings"])} for row in rows])
    anonymous = training.patients is None or held.patients is None
    note = (
        "A table has no patient column, so one heart's slices may lie on both sides of a split. That inflates scores."
    )
    return GridSearch(out, scores, [note] if anonymous else [])


def _check(train: pd.DataFrame, test: pd.DataFrame) -> None:
    for own, other in zip(train.columns[:5], test.columns[:5], strict=True):
        if own != other:
            raise UsageError(f"TRAIN has {own} where TEST has {other}. Give both the same features.")
    if (train["quality"].value_counts() >= FOLDS).sum() < 2:
        raise UsageError(f"TRAIN needs at least {FOLDS} rows of each of two qualities, for {FOLDS} folds.")
    if "patient" in train and train["patient"].nunique() < 2:
        raise UsageError("TRAIN has one patient, and folds are cut by patient.")
    if "patient" in train and "patient" in test and (shared := {*train["patient"]} & {*test["patient"]}):
        raise UsageError(
            f"{len(shared)} patients, such as {min(shared)}, are in both TRAIN and TEST. Split by patient."
        )
    if train.iloc[:, :5].equals(test.iloc[:, :5]):
        raise UsageError("TRAIN and TEST hold the same rows. Test on other patients.")
