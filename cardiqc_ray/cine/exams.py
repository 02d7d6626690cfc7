"""A cine run's table of exams: each with its best cine, and its scar where that was measured too."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.types import Action, Row
from cardiqc_ray.run.schemas import REVIEW_COLUMNS
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import read_table, with_columns
from cardiqc_ray.study.exams import EXAMS_FILE, exam_table

# The folder of a run that holds the run of its late enhancement.
SCARS = "infarct"
# The columns of that run's exams that stand beside the cine's, under these names.
_OF_A_SCAR = {
    name: f"infarct_{name}"
    for name in ("stack_id", "status", "reason", "trusted", "doubt", "flags", "corrected", "correction")
}
# And these under their own. They are null for a scar that was rejected in review.
_SCAR_MEASURES = (
    *("abnormal", "abnormal_probability", "infarct_percent", "infarct_low", "infarct_high"),
    *("infarct_percent_fwhm", "infarct_percent_5sd", "no_reflow_percent", "infarct_ml", "no_reflow_ml"),
)


def cine_exams(run: Location, exams: Iterable[Row], stacks: pa.Table) -> pa.Table:
    table = exam_table(exams, stacks, merit)
    table = table.set_column(table.column_names.index("trusted"), "trusted", table["trusted"].fill_null(False))
    if (path := run / SCARS / EXAMS_FILE).exists():
        scars = with_columns(read_table(path), pa.schema(REVIEW_COLUMNS))
        scars = scars.take(pc.index_in(table["exam_id"], scars["exam_id"]))
        for name, ours in _OF_A_SCAR.items():
            table = table.append_column(ours, scars[name])
        rejected = pc.equal(scars["review"], Action.REJECT.value).fill_null(False)
        for name in _SCAR_MEASURES:
            table = table.append_column(name, pc.if_else(rejected, None, scars[name]))
    return table


def merit(stack: Row) -> tuple[float, ...]:
    """A stack at rest comes before a trusted one at stress, whose EF would pass for the patient's own."""
    low, high = stack["ef_low"], stack["ef_high"]
    return (
        stack["review"] != Action.REJECT,
        "stress" not in stack["flags"],
        bool(stack["trusted"]),
        stack["ef_percent"] is not None,
        -100 if low is None or high is None else low - high,
        stack["n_slices"] or 0,
    )
