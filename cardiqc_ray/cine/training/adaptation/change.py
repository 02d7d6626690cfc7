"""Measures what adapting did to the scores of the patients left out, and whether they are enough to tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cardiqc_ray.cine.training.records import Change, ScoredExam
from cardiqc_ray.cine.training.score_text import FIGURES
from cardiqc_ray.core.types import Array
from cardiqc_ray.learn.intervals import FEWEST_PATIENTS, Columns, numeric_columns
from cardiqc_ray.learn.metrics import mean_by_patient
from cardiqc_ray.learn.paired import student_margin

_FEWEST_PATIENTS_FOR_A_FINDING = 8


class _Compared(NamedTuple):
    """How a figure is compared. The card warns of it only if it has a `tolerance`, and got worse by more than that."""

    sign_of_gain: int
    tolerance: float | None = None


_COMPARED = {
    **dict.fromkeys(("cavity_dice", "myocardium_dice", "rv_dice"), _Compared(1, 0.005)),
    "ef_percent_error": _Compared(-1, 0.3),
    **dict.fromkeys(("rv_ef_percent_error", "edv_ml_error", "esv_ml_error", "mass_g_error"), _Compared(-1)),
}


def changes(before: Sequence[ScoredExam], after: Sequence[ScoredExam]) -> dict[str, Change]:
    """Compare each figure that is known both before and after, patient by patient.

    The 95% interval of the change is Student's, since a bootstrap of ten patients is too narrow.
    """
    sides, found = [numeric_columns(rows) for rows in (before, after)], dict[str, Change]()
    for name, compared in _COMPARED.items():
        values = np.array([_exam_values(columns, name) for columns in sides])
        values[:, np.isnan(values).any(0)] = np.nan
        old, new = (mean_by_patient(side, sides[0]["patient"]) for side in values)
        if not (patients := len(old)):
            continue
        change = float(np.mean(new - old))
        margin = student_margin(new - old) if patients >= FEWEST_PATIENTS else np.inf
        is_clear = patients >= _FEWEST_PATIENTS_FOR_A_FINDING and abs(change) > margin
        found[name] = {
            "patients": patients,
            "before": float(old.mean()),
            "after": float(new.mean()),
            "change": {"value": change, "interval": [change - margin, change + margin] if margin < np.inf else None},
            "finding": "can't tell" if not is_clear else "better" if change * compared.sign_of_gain > 0 else "worse",
        }
    return found


def _exam_values(columns: Columns, name: str) -> Array:
    measure = name.removesuffix("_error")
    return columns[name] if measure == name else np.abs(columns[measure] - columns[f"reference_{measure}"])


def warnings(found: Mapping[str, Change]) -> list[str]:
    """Warn of each main figure that got worse, and if none of them changed clearly."""
    main, notes = [], []
    for name, change in found.items():
        (title, digits), (sign_of_gain, tolerance) = FIGURES[name], _COMPARED[name]
        if tolerance is None:
            continue
        main.append(change)
        if -sign_of_gain * change["change"]["value"] > tolerance:
            doubt = "" if change["finding"] == "worse" else " That may be chance."
            notes.append(
                f"Warning: it got worse on the patients left out. {title}: {change['before']:.{digits}f} before, and "
                f"{change['after']:.{digits}f} after.{doubt} Check the masks, or keep to the parent bundle."
            )
    if all(change["finding"] == "can't tell" for change in main):
        count = max((change["patients"] for change in main), default=0)
        notes.append(
            f"Warning: {count} patients are too few to tell whether adapting helped. "
            "Label more, or score both bundles on others with cardiqc evaluate."
        )
    return notes
