"""Each slice's published quality label, from the Dice of each kind of segmenter on it.

The study has a U-Net and ViTUNeT, and labels by their trabecular Dice. `low` is below the lower quartile in either, or
has no ventricle. `medium` is below a second quantile in both, and `high` is the rest. That quantile is set by the knee
of the cumulative Dice of the slices that aren't `low`. A slice with no trabeculae in either mask shapes no threshold,
and is `medium`. Last, a slice drops one level if its compact layer's Dice is below the lower quartile, both averaged
over the networks.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cardiqc_ray.cine.published.quality_scale import QualityScale
from cardiqc_ray.cine.training.cases import Case
from cardiqc_ray.core.types import Array

# For each kind of network, what `read_dice` gives.
Scores = Sequence[Mapping[str, Array]]


def _of_ventricle(case: Case, scores: Scores) -> tuple[Array, Array, Array]:
    """Which (frame, slice) hold a ventricle, and their trabecular and compact Dice."""
    shown = np.stack([labels.ventricle.any((1, 2)) for labels in case.labels])
    dice = np.stack([own[case.name][shown] for own in scores], axis=-1)
    return shown, dice[:, 0], np.nan_to_num(dice[:, 1], nan=1)


def fit_scale(cases: Sequence[Case], scores: Scores) -> QualityScale:
    _, trabeculae, compact = zip(*(_of_ventricle(case, scores) for case in cases), strict=True)
    return QualityScale.fit(np.concatenate(trabeculae), np.concatenate(compact))


def label_slices(cases: Sequence[Case], scores: Scores, scale: QualityScale) -> dict[str, Array]:
    """For each case by name, labels (frame, slice). A slice with no ventricle has nothing to use, and is `low`."""
    labelled = {}
    for case in cases:
        shown, trabeculae, compact = _of_ventricle(case, scores)
        labelled[case.name] = np.full(shown.shape, "low", object)
        labelled[case.name][shown] = scale.labels(trabeculae, compact)
    return labelled
