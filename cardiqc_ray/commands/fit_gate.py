"""`cardiqc fit-gate` searches the published grid of classifiers on a table of features."""

import json
from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.cine.published.feature_table import read_examples
from cardiqc_ray.cine.published.grid import best_of_each_model, search_grid, with_test_scores
from cardiqc_ray.cine.training.records import GridScore
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.learn.outputs import training_into, write_rows
from cardiqc_ray.storage.locations import Location, locate
from cardiqc_ray.storage.settings import read_config

_NO_PATIENTS_NOTE = (
    "A table has no patient column, so one heart's slices may lie on both sides of a split. That inflates scores."
)


@dataclass(frozen=True)
class GridSearch:
    """What `fit-gate` returns. `scores` has each model's best settings, the chosen one first."""

    folder: Location
    scores: list[GridScore]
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
    settings, (training, held), out = read_config(config), read_examples(train, test), locate(out)
    with training_into(out, "grid", "DIR", address, settings.resources, progress) as (private, workers):
        grid = search_grid(training, settings.gate.grid, private / "grid", workers)
        scores = with_test_scores(best_of_each_model(grid), training, held)
        for name, rows in (("grid", grid), ("scores", scores)):
            write_rows(out / f"{name}.parquet", [{**row, "settings": json.dumps(row["settings"])} for row in rows])
    return GridSearch(out, scores, [_NO_PATIENTS_NOTE] if training.patients is None or held.patients is None else [])
