"""Fitting the published gate: the grid, and then its best classifier."""

from collections.abc import Sequence

import numpy as np

from cardiqc_ray.cine.published.gate import IN_MM2, IN_SHARES, PublishedGate, table_of
from cardiqc_ray.cine.published.grid import Examples, best_of_each, fitted, grid_scores, plan_grid
from cardiqc_ray.core.types import Row
from cardiqc_ray.learn.metrics import column
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location


def fit_published(
    rows: Sequence[Row], size: str, folder: Location, workers: Workers
) -> tuple[PublishedGate, list[str], list[Row]]:
    """The gate; each row's quality by a classifier fitted without its `fold`; and each model's best settings."""
    in_mm2, in_shares = (
        Examples(table_of(rows, names), column(rows, "label"), column(rows, "patient")) for names in (IN_MM2, IN_SHARES)
    )
    has_spacing = bool(np.isfinite(in_mm2.features).all())
    examples = in_mm2 if has_spacing else in_shares
    trials = plan_grid(examples, size, folder)
    workers.run("Searching the classifier grid", trials, examples, gpu=False)
    best = best_of_each(grid_scores(trials))
    chosen = best[0]["model"], best[0]["settings"]
    qualities, folds = np.empty(len(rows), object), column(rows, "fold")
    for held in (folds == fold for fold in np.unique(folds)):
        qualities[held] = fitted(*chosen, examples[~held]).predict(examples.features[held]).tolist()
    gate = PublishedGate(fitted(*chosen, in_mm2) if has_spacing else None, fitted(*chosen, in_shares))
    return gate, qualities.tolist(), best
