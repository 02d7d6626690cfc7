"""The step that adds the lab's values and the calibrated ones to tables/exams."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.storage.locations import Location
from cardiqc_ray.study.calibration.measures import MEASURES
from cardiqc_ray.study.calibration.pairs import pairs_of, possible, scales, values_of
from cardiqc_ray.study.calibration.stored import read_lab_values
from cardiqc_ray.study.copies import counted_exams
from cardiqc_ray.study.exams import Exam, StackT

_OUR_COLUMNS = [name for measure in MEASURES for name in (measure.column, *(measure.bounds or ()))]
_READ_COLUMNS = pa.schema(
    [(name, pa.string()) for name in ("exam_id", "subject_id", "duplicate_of", "review")]
    + [(name, pa.float64()) for name in _OUR_COLUMNS]
)


def add_calibrated_measures(run: Location, exams: Sequence[Exam[StackT]]) -> pa.Table:
    """Calibrate every exam, if the run has a lab's values. A measure that can't be calibrated gets only those."""
    if (values := read_lab_values(run)) is None:
        return pa.table({})
    table = pa.Table.from_pylist([{**exam.row, **(exam.best or {})} for exam in exams], _READ_COLUMNS)
    table, columns = with_lab_values(table, values), dict[str, pa.Array | pa.ChunkedArray]()
    for pairs in pairs_of(table):
        measure = pairs.measure
        columns[measure.reference] = table[measure.reference]
        if not pairs.refusal:
            predicted = possible(measure, pairs.line.predict(values_of(table, measure.column), scales(table, measure)))
            for name, column in zip((measure.calibrated, measure.low, measure.high), predicted, strict=True):
                columns[name] = pa.array(column, from_pandas=True)
    return pa.table(columns)


def with_lab_values(exams: pa.Table, values: pa.Table) -> pa.Table:
    """Give the exams these values of the lab's, in place of any that they had.

    A copy's values go to the exam that counts, since a review or a further export can change which one that is.
    """
    exams = exams.drop_columns([measure.reference for measure in MEASURES if measure.reference in exams.column_names])
    counted = pa.array(map(counted_exams(exams).get, values["exam_id"].to_pylist()), pa.string())
    for name in values.drop_columns("exam_id").column_names:
        rows = pc.index_in(exams["exam_id"], pc.if_else(values[name].is_valid(), counted, None))
        exams = exams.append_column(name, values[name].take(rows))
    return exams
