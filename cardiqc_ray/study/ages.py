"""Keep ages over 89 out of what is shared. Few people are so old, so such an age could identify somebody."""

from collections.abc import Sequence

import pyarrow as pa

from cardiqc_ray.core.rows import ExamRow

HIGHEST_PUBLISHED_AGE_YEARS = 90
_DAYS_PER_YEAR = 365.25


def without_telling_intervals(visits: Sequence[ExamRow]) -> list[ExamRow]:
    """Blank each interval of one patient that, added to the age at any of the visits, passes the highest age."""
    ages_at_first = [
        age - days / _DAYS_PER_YEAR
        for visit in visits
        if (age := visit.get("age_years")) is not None and (days := visit["days_since_first"]) is not None
    ]

    def is_telling(visit: ExamRow) -> bool:
        if not ((days := visit["days_since_first"]) and ages_at_first):
            return False
        implied = max(ages_at_first) + days / _DAYS_PER_YEAR
        return visit.get("age_years") == HIGHEST_PUBLISHED_AGE_YEARS or implied > HIGHEST_PUBLISHED_AGE_YEARS

    return [visit | {"days_since_first": None} if is_telling(visit) else visit for visit in visits]


def with_all_intervals(exams: pa.Table, identifiers: pa.Table) -> pa.Table:
    """Put the blanked intervals back into a run's whole table of exams, from the dates in private/exams."""
    dates = dict(zip(identifiers["exam_id"].to_pylist(), identifiers["study_date"].to_pylist(), strict=True))
    rows = exams.select(["exam_id", "subject_id", "days_since_first"]).to_pylist()
    first_dates = {row["subject_id"]: dates.get(row["exam_id"]) for row in rows if row["days_since_first"] == 0}
    intervals = [
        (day - first).days
        if (day := dates.get(row["exam_id"])) and (first := first_dates.get(row["subject_id"]))
        else row["days_since_first"]
        for row in rows
    ]
    column = exams.schema.field("days_since_first")
    return exams.set_column(exams.column_names.index(column.name), column, pa.array(intervals, column.type))
