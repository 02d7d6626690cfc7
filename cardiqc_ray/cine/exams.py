"""The cine's steps on whole exams, which make tables/exams."""

import math
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.cine.rows import CineStack
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.rows import ExamRow, StackRow
from cardiqc_ray.core.verdicts import Review
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import read_table, schema_of, table_of, with_columns
from cardiqc_ray.study.copies import counted_exam
from cardiqc_ray.study.exams import EXAMS_FILE, Exam

# The folder in a cine run that holds the run of its late enhancement.
SCARS = "infarct"
# These columns of that run's exams stand beside the cine's with `infarct_` before their names.
_PREFIXED_COLUMNS = ("stack_id", "status", "reason", "trusted", "doubt", "flags", "corrected", "correction")
# These keep their names. They are null for a scar that was rejected in review.
_INFARCT_MEASURES = (
    *("abnormal", "abnormal_probability", "infarct_percent", "infarct_low", "infarct_high"),
    *("infarct_percent_fwhm", "infarct_percent_5sd", "no_reflow_percent", "infarct_ml", "no_reflow_ml"),
)


def merit(stack: CineStack) -> tuple[float, ...]:
    """Rank an exam's cines. One at rest comes before a trusted one at stress, whose EF would pass for the usual one."""
    low, high, uncertainty = stack["ef_low"], stack["ef_high"], stack.get("uncertainty")
    return (
        stack["review"] != Review.REJECT,
        Flag.STRESS not in stack["flags"],
        bool(stack["trusted"]),
        stack["ef_percent"] is not None,
        -math.inf if uncertainty is None else -uncertainty,
        -100 if low is None or high is None else low - high,
        stack["n_slices"] or 0,
    )


def distrust_empty_exams(run: Location, exams: Sequence[Exam[CineStack]]) -> pa.Table:
    """Make both verdicts false, rather than null, for an exam with no cine, so that users can filter by them.

    `rv_trusted` stays null for a cine that was judged before there was such a column.
    """
    rows = [
        CineStack(trusted=bool(best["trusted"]), rv_trusted=best["rv_trusted"])
        if (best := exam.best) and best["status"] == Status.OK
        else CineStack(trusted=False, rv_trusted=False)
        for exam in exams
    ]
    return table_of(rows, CineStack).select(["trusted", "rv_trusted"])


def add_infarct_measures(run: Location, exams: Sequence[Exam[CineStack]]) -> pa.Table:
    """Add each exam's scar, if the run measured late enhancement too."""
    if not (path := run / SCARS / EXAMS_FILE).exists():
        return pa.table({})
    scars = with_columns(read_table(path), schema_of(StackRow))
    wanted = pa.array(_exams_with_the_scars(exams, scars), pa.string())
    scars = scars.take(pc.index_in(wanted, scars["exam_id"]))
    rejected = pc.equal(scars["review"], Review.REJECT.value).fill_null(False)
    columns = {f"infarct_{name}": scars[name] for name in _PREFIXED_COLUMNS}
    return pa.table(columns | {name: pc.if_else(rejected, None, scars[name]) for name in _INFARCT_MEASURES})


def _exams_with_the_scars(exams: Sequence[Exam[CineStack]], scars: pa.Table) -> list[str]:
    """Name the exam whose scar each one takes. The copy whose cine counts needn't be the one whose scar does."""
    counted = {exam.row["exam_id"]: counted_exam(exam.row) for exam in exams}
    measured = with_columns(scars, schema_of(ExamRow)).filter(
        (pc.field("status") == Status.OK.value) & pc.field("duplicate_of").is_null()
    )
    # An exam's own scar comes last, so that it wins.
    exam_ids = sorted(measured["exam_id"].to_pylist(), key=lambda exam_id: counted.get(exam_id) == exam_id)
    with_scar = {counted.get(exam_id): exam_id for exam_id in exam_ids}
    return [with_scar.get(exam_id, exam_id) for exam_id in counted]
