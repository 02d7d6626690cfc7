"""Follow-up: how each patient's measures changed from the baseline exam to each later visit."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.rows import ExamRow
from cardiqc_ray.study.baseline import is_before
from cardiqc_ray.study.copies import counted_exam

# These say whose visit it was, and when. A copy of an exam may know that where the exam that counts doesn't.
_VISIT_COLUMNS = ("subject_id", "patient_id", "group", "visit", "days_since_first")
_READ_COLUMNS = ["exam_id", "subject_id", "visit", "days_since_first", "baseline", "status", "duplicate_of"]


def follow_ups(exams: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return each later visit's baseline exam, and those visits, row by row. An exam and its copies are one visit.

    A visit whose stack failed is listed, so that it isn't lost unnoticed. One with nothing to measure isn't.
    """
    rows: list[ExamRow] = exams.select(_READ_COLUMNS).to_pylist()
    place_of = {row["exam_id"]: place for place, row in enumerate(rows)}
    counted = {
        place: place_of[exam_id]
        for place, row in sorted(enumerate(rows), key=lambda item: bool(item[1]["duplicate_of"]))
        if (exam_id := counted_exam(row)) in place_of and row["status"] != Status.SKIPPED
    }
    baselines = {rows[place]["subject_id"]: place for place in reversed(counted) if rows[counted[place]]["baseline"]}
    pairs = dict[int, tuple[int, int]]()
    for place in counted:
        first = baselines.get(rows[place]["subject_id"], place)
        if counted[first] != counted[place] and is_before(rows[first], rows[place]):
            pairs.setdefault(counted[place], (first, place))

    def visits(side: int) -> pa.Table:
        places = [pair[side] for pair in sorted(pairs.values())]
        own, measured = (exams.take(pa.array(one, pa.int64())) for one in (places, list(map(counted.get, places))))
        return pa.table({name: (own if name in _VISIT_COLUMNS else measured)[name] for name in exams.column_names})

    return visits(0), visits(1)


def change_table(exams: pa.Table, verdicts: Mapping[str, str]) -> pa.Table:
    """Make the rows of changes.csv. `verdicts` maps the column of each measure to the column that says if it's trusted.

    The interval is taken from `days_since_first`, so it is null wherever that is blanked to hide an age.
    """
    first, later = follow_ups(exams)
    identifiers = [name for name in ("subject_id", "patient_id", "group") if name in exams.column_names]
    columns = {name: first[name] for name in identifiers} | {
        "baseline_exam_id": first["exam_id"],
        "exam_id": later["exam_id"],
        "baseline_visit": first["visit"],
        "visit": later["visit"],
        "interval_days": pc.subtract(later["days_since_first"], first["days_since_first"]),
    }
    for verdict in dict.fromkeys(["trusted", *verdicts.values()]):
        columns[verdict.replace("trusted", "both_trusted")] = pc.and_kleene(first[verdict], later[verdict])
    for name in verdicts:
        change = pc.subtract(later[name], first[name])
        columns |= {f"{name}_baseline": first[name], name: later[name], f"{name}_change": change}
    return pa.table(columns)
