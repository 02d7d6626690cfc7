"""Fits the published gate: it searches the grid, and takes the best classifier."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cardiqc_ray.cine.published.gate import IN_MM2, IN_SHARES, PublishedGate, feature_matrix
from cardiqc_ray.cine.published.grid import Examples, best_of_each_model, fit_classifier, search_grid
from cardiqc_ray.cine.training.records import GridScore, ScoredSlice
from cardiqc_ray.learn.metrics import column
from cardiqc_ray.learn.workers import Workers
from cardiqc_ray.storage.locations import Location


class PublishedFit(NamedTuple):
    """The gate, each slice's verdict by a classifier that left its fold out, and each model's best settings."""

    gate: PublishedGate
    out_of_fold: list[ScoredSlice]
    best_of_grid: list[GridScore]


def fit_published(rows: Sequence[ScoredSlice], size: str, folder: Location, workers: Workers) -> PublishedFit:
    """Fit the gate on slices that have a quality label. `size` names the grid."""
    labels, patients, folds = (column(rows, name) for name in ("label", "patient", "fold"))
    in_mm2, in_shares = (Examples(feature_matrix(rows, names), labels, patients) for names in (IN_MM2, IN_SHARES))
    has_spacing = bool(np.isfinite(in_mm2.features).all())
    examples = in_mm2 if has_spacing else in_shares
    best = best_of_each_model(search_grid(examples, size, folder, workers))
    chosen = best[0]["model"], best[0]["settings"]
    qualities = np.empty(len(rows), object)
    for held in (folds == fold for fold in np.unique(folds)):
        qualities[held] = fit_classifier(*chosen, examples[~held]).predict(examples.features[held]).tolist()
    gate = PublishedGate(fit_classifier(*chosen, in_mm2) if has_spacing else None, fit_classifier(*chosen, in_shares))
    verdicts = [ScoredSlice(published_quality=quality, published_keep=quality != "low") for quality in qualities]
    return PublishedFit(gate, verdicts, best)
