"""What adapting did to the scores of the patients left out, and whether they are enough to tell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from cardiqc_ray.cine.training.score_text import FIGURES
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.learn.intervals import numeric_columns
from cardiqc_ray.learn.metrics import of_each_patient

_FEWEST_TO_TELL = 8


class _Figure(NamedTuple):
    """`better` is the sign of a gain. A figure with a `slight` change is warned of when it gets worse by more."""

    better: int
    slight: float | None = None


_COMPARED = {
    **dict.fromkeys(("cavity_dice", "myocardium_dice", "rv_dice"), _Figure(1, 0.005)),
    "ef_percent_error": _Figure(-1, 0.3),
    **dict.fromkeys(("rv_ef_percent_error", "edv_ml_error", "esv_ml_error", "mass_g_error"), _Figure(-1)),
}


def changes(before: Sequence[Row], after: Sequence[Row]) -> dict[str, Row]:
    """For each figure that is known on both sides: its means over patients, and the 95% interval of its change.

    The interval is Student's, since a bootstrap of ten patients is too narrow.
    """
    sides, found = [numeric_columns(rows) for rows in (before, after)], {}
    for name, figure in _COMPARED.items():
        values = np.array([_values(columns, name) for columns in sides])
        values[:, np.isnan(values).any(0)] = np.nan
        old, new = (of_each_patient(own, sides[0]["patient"]) for own in values)
        if not (count := len(old)):
            continue
        change, finding, interval = float(np.mean(new - old)), "can't tell", None
        if count > 1:
            reach = float(stats.t.ppf(0.975, count - 1) * stats.sem(new - old))
            interval = [change - reach, change + reach]
            if count >= _FEWEST_TO_TELL and abs(change) > reach:
                finding = "better" if change * figure.better > 0 else "worse"
        means = {"patients": count, "before": float(old.mean()), "after": float(new.mean())}
        found[name] = means | {"change": {"value": change, "interval": interval}, "finding": finding}
    return found


def _values(columns: dict[str, Array], name: str) -> Array:
    measure = name.removesuffix("_error")
    return columns[name] if measure == name else np.abs(columns[measure] - columns[f"reference_{measure}"])


def warnings(found: dict[str, Row]) -> list[str]:
    main, said = {name: one for name, one in found.items() if _COMPARED[name].slight}, []
    for name, one in main.items():
        (title, digits), (better, slight) = FIGURES[name], _COMPARED[name]
        if -better * one["change"]["value"] > slight:
            doubt = "" if one["finding"] == "worse" else " That may be chance."
            said.append(
                f"Warning: it got worse on the patients left out. {title}: {one['before']:.{digits}f} before, and "
                f"{one['after']:.{digits}f} after.{doubt} Check the masks, or keep to the parent bundle."
            )
    if all(one["finding"] == "can't tell" for one in main.values()):
        count = max((one["patients"] for one in main.values()), default=0)
        said.append(
            f"Warning: {count} patients are too few to tell whether adapting helped. "
            "Label more, or score both bundles on others with cardiqc evaluate."
        )
    return said
