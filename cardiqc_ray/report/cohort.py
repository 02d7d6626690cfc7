"""What the first page of every report has: the counts, the measures' distributions and the flags."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Array, Row
from cardiqc_ray.report.charts import histogram
from cardiqc_ray.report.wording import Quantity
from cardiqc_ray.run.tables import RunTables


def cohort_context(run: RunTables, stacks: pd.DataFrame, meanings: Mapping[str, str]) -> Row:
    """`meanings` are those of the flags."""
    done = stacks[stacks["status"] == Status.OK]
    flags = Counter(done["flags"].explode().dropna()).most_common()
    return {
        "bundle": run.description.get("bundle"),
        "stacks": len(done),
        "patients": done["subject_id"].nunique(),
        "pending": int((stacks["status"] == Status.PENDING).sum()),
        "flagged": sum(len(own) > 0 for own in done["flags"]),
        "corrections": [(row["stack_id"], row["correction"]) for row in _corrected(done)],
        "flags": [(name, count, meanings.get(name, "")) for name, count in flags],
    }


def _corrected(stacks: pd.DataFrame) -> list[Row]:
    return stacks.dropna(subset="correction").to_dict("records") if "correction" in stacks else []


def known_values(column: pd.Series) -> Array:
    return column.dropna().to_numpy(float)


def distributions(stacks: pd.DataFrame, quantities: Mapping[str, Quantity]) -> list[Row]:
    return [
        {
            "quantity": quantity,
            "n": len(values),
            "quartiles": np.percentile(values, [25, 50, 75]),
            "chart": histogram(quantity.label, "Stacks", {"first": values}),
        }
        for name, quantity in quantities.items()
        if len(values := known_values(stacks[name]))
    ]
