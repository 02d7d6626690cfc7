"""Scores of a measure, and of how well a rank, a chance or a verdict finds its positives. NaN is unknown."""

from collections.abc import Mapping, Sequence

import numpy as np

from cardiqc_ray.core.types import Array, Row

_BIN_EDGES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])


def column(rows: Sequence[Row], name: str) -> Array:
    return np.array([row[name] for row in rows])


def error_figures(columns: Mapping[str, Array], name: str) -> dict[str, float]:
    """The mean absolute error and the bias of a measure against its column `reference_NAME`, over patients."""
    errors = columns[name] - columns[f"reference_{name}"]
    return {f"{name}_error": patient_mean(np.abs(errors), columns), f"{name}_bias": patient_mean(errors, columns)}


def mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def of_each_patient(values: Array, patients: Array) -> Array:
    """The mean of each patient who has a known value, so that one with two visits doesn't count twice."""
    known = ~np.isnan(values)
    _, patient, counts = np.unique(patients[known], return_inverse=True, return_counts=True)
    return np.bincount(patient, values[known]) / counts


def patient_mean(values: Array, columns: Mapping[str, Array]) -> float:
    """The mean in which each of the column `patient` counts once."""
    return mean(of_each_patient(values, columns["patient"]))


def auroc(scores: Array, positive: Array) -> float:
    """The chance that a positive outranks a negative, with ties counting half."""
    negatives = np.sort(scores[~positive])
    if not len(negatives):
        return np.nan
    below, up_to = (np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return mean((below + up_to) / 2 / len(negatives))


def risk_coverage(scores: Array, unreliable: Array) -> Array:
    """The share of unreliable masks among the best 1, 2, 3... slices. Slices that tie share their failures."""
    _, tie, counts = np.unique(scores, return_inverse=True, return_counts=True)
    failures = np.repeat(np.bincount(tie, unreliable) / counts, counts)
    return np.cumsum(failures) / np.arange(1, len(scores) + 1)


def calibration(chances: Array, unreliable: Array) -> tuple[Array, Array, Array]:
    """For each band of chance that has slices: their number, their mean chance, and the share that is unreliable."""
    _, band, counts = np.unique(np.digitize(chances, _BIN_EDGES), return_inverse=True, return_counts=True)
    return counts, np.bincount(band, chances) / counts, np.bincount(band, unreliable) / counts


def of_ranks(scores: Array, unreliable: Array) -> dict[str, float]:
    return {"auroc": auroc(scores, unreliable), "aurc": mean(risk_coverage(scores, unreliable))}


def of_chances(chances: Array, unreliable: Array) -> dict[str, float]:
    counts, expected, found = calibration(chances, unreliable)
    error = float(counts @ np.abs(expected - found) / counts.sum()) if len(chances) else np.nan
    return {"brier": mean((chances - unreliable) ** 2), "calibration_error": error}


def confusion(keep: Array, unreliable: Array) -> list[list[int]]:
    """Rows are reliable and unreliable masks, and columns kept and rejected."""
    return [[int((own & keep).sum()), int((own & ~keep).sum())] for own in (~unreliable, unreliable)]


def of_verdicts(keep: Array, unreliable: Array) -> dict[str, float]:
    counts = np.array(confusion(keep, unreliable))
    with np.errstate(invalid="ignore"):
        recall, f1 = counts.diagonal() / counts.sum(1), 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))
    return {"unreliable_rejected": float(recall[1]), "reliable_kept": float(recall[0]), "macro_f1": mean(f1)}
