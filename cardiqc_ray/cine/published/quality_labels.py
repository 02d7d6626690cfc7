"""Gives each slice its published quality label, from the Dice that each kind of segmenter scores on it.

The study has a U-Net and ViTUNeT, and labels by their trabecular Dice. `low` is below the lower quartile in either, or
has no ventricle. `medium` is below a second quantile in both, and `high` is the rest. That quantile is set by the knee
of the cumulative Dice of the slices that aren't `low`. A slice with no trabeculae in either mask shapes no threshold,
and is `medium`. Last, a slice drops one level if its compact layer's Dice is below the lower quartile, both averaged
over the networks.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cardiqc_ray.cine.published.quality_scale import QualityScale
from cardiqc_ray.cine.published.slice_dice import DiceTrial, read_dice
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.cine.training.networks import NetworkTrial
from cardiqc_ray.cine.training.records import ScoredSlice
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.learn.workers import Workers

# What `read_dice` returns, for each kind of network.
DiceByKind = Sequence[Mapping[str, Array]]


def fit_scale(cases: Sequence[Case], dice: DiceByKind) -> QualityScale:
    """Set the thresholds between the labels, on all the cases' slices with a ventricle."""
    trabeculae, compact = zip(*(_ventricle_dice(case, dice) for case in cases), strict=True)
    return QualityScale.fit(np.concatenate(trabeculae), np.concatenate(compact))


def label_slices(cases: Sequence[Case], dice: DiceByKind, scale: QualityScale) -> dict[str, Array]:
    """Map each case's name to its labels (frame, slice). A slice with no ventricle is of no use, and is `low`."""
    labels = {}
    for case in cases:
        shown = ventricle_slices(case)
        labels[case.name] = np.full(shown.shape, "low", object)
        labels[case.name][shown] = scale.labels(*_ventricle_dice(case, dice))
    return labels


def label_test_slices(
    cases: Sequence[Case], segmenters: Sequence[Sequence[NetworkTrial]], scale: QualityScale, workers: Workers
) -> dict[str, Array]:
    """Label the cases in the bundle's convention, by the mean over the folds of each kind of segmenter."""
    cases = [case for case in cases if case.has_bundle_convention]
    trials = [DiceTrial.plan(f"test-{k}", kind, cases) for k, kind in enumerate(zip(*segmenters, strict=True))]
    workers.run("Labelling the test slices", trials, cases)
    return label_slices(cases, [read_dice([trial]) for trial in trials], scale)


def with_quality_labels(
    slices: Sequence[ScoredSlice], cases: Sequence[Case], labels: Mapping[str, Array]
) -> list[ScoredSlice]:
    """Add the column `label`, which is None for a case that `labels` lacks."""

    def label(row: ScoredSlice) -> str | None:
        case = cases[row["exam"]]
        frame = case.stack.phases[Phase(row["phase"])]
        return labels[case.name][frame, row["slice_index"]] if case.name in labels else None

    return [row | {"label": label(row)} for row in slices]


def ventricle_slices(case: Case) -> Array:
    """Mark each (frame, slice) in which the reference has a left ventricle."""
    return np.stack([labels.ventricle.any((1, 2)) for labels in case.labels])


def _ventricle_dice(case: Case, dice: DiceByKind) -> tuple[Array, Array]:
    """Return the trabecular and the compact layer's Dice (slice, network), for the slices with a ventricle."""
    shown = ventricle_slices(case)
    scores = np.stack([by_case[case.name][shown] for by_case in dice], axis=-1)
    return scores[:, 0], np.nan_to_num(scores[:, 1], nan=1)
