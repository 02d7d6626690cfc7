"""The baseline table of a paper: the mean and spread of each measure at the patients' first visits, by group."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class MeanAndSpread(NamedTuple):
    """The number `n` of known values, their mean, and their sample standard deviation, which needs two."""

    n: int
    mean: float | None
    standard_deviation: float | None


def baseline_by_group(exams: pa.Table) -> dict[str, pa.Table]:
    """Select the first visits that are trusted: all of them under "All", and then those of each group."""
    baseline = exams.filter((pc.field("visit") == 1) & pc.field("trusted"))
    groups = sorted(set(baseline["group"].to_pylist()) - {None})
    return {"All": baseline} | {f"Group {name}": baseline.filter(pc.field("group") == name) for name in groups}


def mean_and_spread(exams: pa.Table, column: str) -> MeanAndSpread:
    """Summarise one column. If the table lacks it, no value is known."""
    values = exams[column].drop_null().to_pylist() if column in exams.column_names else []
    mean = float(np.mean(values)) if values else None
    return MeanAndSpread(len(values), mean, float(np.std(values, ddof=1)) if len(values) > 1 else None)
