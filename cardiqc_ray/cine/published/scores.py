"""What a bundle's scores say of the published methods: their baselines, their labels' macro-F1, and correlations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cardiqc_ray.cine.published.gate import IN_SHARES
from cardiqc_ray.cine.published.grid import macro_f1
from cardiqc_ray.cine.published.quality_scale import QUALITIES
from cardiqc_ray.cine.training.records import Correlations, ScoredSlice
from cardiqc_ray.learn.intervals import Columns, Figures, bootstrap

_CORRELATED = (
    *("position", "lv_confidence", "cavity_confidence", "lv_area_share", "cavity_area_share"),
    *("view_agreement", "risk", "cavity_dice", "myocardium_dice", "trabeculae_dice"),
)


def feature_terms(row: ScoredSlice) -> list[float]:
    """Give the five published features as the terms of a baseline."""
    return [row[name] for name in IN_SHARES]


def quality_terms(row: ScoredSlice) -> list[float]:
    """Give the published gate's verdict as the terms of a baseline, which turns it into a chance."""
    return [row["published_quality"] == quality for quality in ("low", "medium")]


def cleaning_terms(row: ScoredSlice) -> list[float]:
    """Give the cleaning rules' verdict and its two confidences as the terms of a baseline."""
    return [not row["cleaning_keep"], row["valid_cavity_confidence"], row["open_ring_confidence"]]


def quality_figures(slices: Sequence[ScoredSlice]) -> Figures:
    """Score the published gate by the macro-F1 of its three labels, beside that of the labels shuffled.

    Only labelled slices with a ventricle in the reference count.
    """
    rows = [
        {
            "patient": row["patient"],
            "label": QUALITIES.index(label),
            "predicted": QUALITIES.index(row["published_quality"]),
        }
        for row in slices
        if (label := row["label"]) and (row["lv_iou"], row["cavity_iou"]) != (None, None)
    ]
    shuffled = np.random.default_rng(0).permutation([row["label"] for row in rows])
    return bootstrap(
        [row | {"shuffled": label} for row, label in zip(rows, shuffled, strict=True)],
        lambda columns: {
            "quality_macro_f1": macro_f1(columns["label"], columns["predicted"]),
            "quality_macro_f1_random": macro_f1(columns["label"], columns["shuffled"]),
        },
    )


def feature_correlations(columns: Columns) -> Correlations:
    """Compute Pearson's correlations among the five published features, the networks' agreement, `risk` and Dice."""
    matrix = pd.DataFrame(columns, columns=_CORRELATED).corr().round(4).to_numpy().tolist()
    return Correlations(names=_CORRELATED, matrix=[[None if np.isnan(r) else r for r in row] for row in matrix])
