"""Notice a column of weights that isn't in kilograms, though its heading names no other unit."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

from cardiqc_ray.archive.patients.table import PatientTable, entries_of_exams
from cardiqc_ray.core.manifest import ExamRef
from cardiqc_ray.methods.body import height_and_weight

# Pounds turn the usual adult's body-mass index of 26 into 57, and a child's 16 into 35.
_HIGHEST_MEDIAN_BMI = 45
_HIGHEST_MEDIAN_BMI_OF_CHILDREN = 30
_TALLEST_CHILD_M = 1.4
# One patient may really be that heavy.
_FEWEST_ROWS = 2


def without_absurd_weights(table: PatientTable, exams: Sequence[ExamRef]) -> tuple[PatientTable, list[str]]:
    """Drop the table's weights that have no unit if their body-mass indices are absurd as a whole, and say so.

    A row without a height takes that of its exam's headers.
    """
    unitless = [row for row in table.rows if row.weight and not row.weight_unit]
    entries = entries_of_exams(exams, table) if unitless else {}
    in_headers = {entries[exam.name].line: exam.details.get("height") for exam in exams if exam.name in entries}
    excesses = []
    for row in unitless:
        height_m, _ = height_and_weight(row.height or in_headers.get(row.line), None)
        _, weight_kg = height_and_weight(None, row.weight)
        if height_m and weight_kg:
            highest = _HIGHEST_MEDIAN_BMI if height_m > _TALLEST_CHILD_M else _HIGHEST_MEDIAN_BMI_OF_CHILDREN
            excesses.append(weight_kg / height_m**2 / highest)
    if len(excesses) < _FEWEST_ROWS or median_low(excesses) <= 1:
        return table, []
    rows = tuple(row if row.weight_unit else replace(row, weight=None) for row in table.rows)
    return replace(table, rows=rows), [
        "The weights in the table of groups aren't used: as kilograms they give absurd body-mass indices (BMI), so "
        'they may be in pounds. Put the units into the headings, as in "weight (lb)", "weight (kg)" or "height (in)".'
    ]
