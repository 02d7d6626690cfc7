"""Metrics for a measure's errors, for detected boxes, and for a gate's ranks, chances and verdicts. NaN is unknown."""

from collections.abc import Mapping, Sequence

import numpy as np

from cardiqc_ray.core.types import Array

_CHANCE_BIN_EDGES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])
_IOU_LEVELS = np.linspace(0.5, 0.95, 10)


class Share(float):
    """A figure that is a share of patients, exams or slices. Its interval has a width even at 0 or 1."""


def column(rows: Sequence[Mapping[str, object]], name: str) -> Array:
    return np.array([row[name] for row in rows])


def error_figures(columns: Mapping[str, Array], name: str) -> dict[str, float]:
    """Compute a measure's mean absolute error and bias over patients, against the column `reference_NAME`."""
    errors = columns[name] - columns[f"reference_{name}"]
    return {f"{name}_error": patient_mean(np.abs(errors), columns), f"{name}_bias": patient_mean(errors, columns)}


def mean(values: Array) -> float:
    """Average the values that aren't NaN. Unlike `np.nanmean`, this doesn't warn when there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def mean_by_patient(values: Array, patients: Array) -> Array:
    """Average each patient's known values. A patient who has none is left out."""
    known = ~np.isnan(values)
    _, patient, counts = np.unique(patients[known], return_inverse=True, return_counts=True)
    return np.bincount(patient, values[known]) / counts


def patient_mean(values: Array, columns: Mapping[str, Array]) -> float:
    """Average the values so that each patient counts once, however many visits they had."""
    return mean(mean_by_patient(values, columns["patient"]))


def auroc(scores: Array, positive: Array) -> float:
    """Compute the chance that a positive outranks a negative, with ties counting half."""
    negatives = np.sort(scores[~positive])
    if not len(negatives):
        return np.nan
    below, up_to = (np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return mean((below + up_to) / 2 / len(negatives))


def average_precision(confidences: Array, overlaps: Array) -> Array:
    """Compute a detector's average precision at each IoU from 0.5 to 0.95, as COCO does, for one box a slice.

    A confidence of 0 means that no box was found, and an overlap of NaN that there was no object.
    """
    objects, found = np.count_nonzero(~np.isnan(overlaps)), np.flatnonzero(confidences)
    hits = np.cumsum(overlaps[found[np.argsort(-confidences[found])]] >= _IOU_LEVELS[:, None], axis=1)
    precision = np.maximum.accumulate((hits / np.arange(1, len(found) + 1))[:, ::-1], axis=1)[:, ::-1]
    needed = np.linspace(0, objects, 101) - 1e-9
    return np.array([np.append(p, 0)[np.searchsorted(h, needed)].mean() for p, h in zip(precision, hits, strict=True)])


def risk_coverage(scores: Array, losses: Array) -> Array:
    """Compute the mean loss of the 1, 2, 3... rows with the lowest scores. Rows that tie share their losses."""
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(tie, losses) / counts, counts)
    return np.cumsum(shared) / np.arange(1, len(scores) + 1)


def calibration(chances: Array, unreliable: Array) -> tuple[Array, Array, Array]:
    """Bin the slices by chance, and return each occupied bin's count, mean chance and share of unreliable masks."""
    _, band, counts = np.unique(np.digitize(chances, _CHANCE_BIN_EDGES), return_inverse=True, return_counts=True)
    return counts, np.bincount(band, chances) / counts, np.bincount(band, unreliable) / counts


def confusion(keep: Array, unreliable: Array) -> list[list[int]]:
    """Count the verdicts. The rows are reliable and unreliable masks, and the columns kept and rejected ones."""
    return [[int((masks & keep).sum()), int((masks & ~keep).sum())] for masks in (~unreliable, unreliable)]


def ranking_figures(scores: Array, unreliable: Array) -> dict[str, float]:
    """Score how well high values mark unreliable masks: the areas under the ROC and the risk–coverage curves."""
    return {"auroc": auroc(scores, unreliable), "aurc": mean(risk_coverage(scores, unreliable))}


def calibration_figures(chances: Array, unreliable: Array) -> dict[str, float]:
    """Score how well the chances match the outcomes: the Brier score and the expected calibration error."""
    counts, expected, found = calibration(chances, unreliable)
    error = float(counts @ np.abs(expected - found) / counts.sum()) if len(chances) else np.nan
    return {"brier": mean((chances - unreliable) ** 2), "calibration_error": error}


def verdict_figures(keep: Array, unreliable: Array) -> dict[str, float]:
    """Score the verdicts: the recall of each class, and macro-F1."""
    counts = np.array(confusion(keep, unreliable))
    with np.errstate(invalid="ignore"):
        recall, f1 = counts.diagonal() / counts.sum(1), 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))
    return {"unreliable_rejected": Share(recall[1]), "reliable_kept": Share(recall[0]), "macro_f1": mean(f1)}
