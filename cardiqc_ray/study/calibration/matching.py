"""Finds the exam that each row of a lab's table is about. A row that could be about several is never guessed at."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from typing import NamedTuple

import pyarrow as pa

from cardiqc_ray.archive.patients.aliases import match_rows, plain_number
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.study.calibration.lab_table import LabRow, on_lines
from cardiqc_ray.study.calibration.measures import Measure
from cardiqc_ray.study.copies import counted_exams


class _Unmatched(StrEnum):
    UNKNOWN = "The run has no such patient or folder"
    NO_CINE = "The run has no cine of that patient or folder"
    SEVERAL_PATIENTS = (
        "The patient is ambiguous, since several people have that name. Give the exam's date, or its folder"
    )
    SEVERAL_VISITS = "The visit is ambiguous, since several exams fit. Give the exam's date, or its folder"
    UNCLEAR_DATE = "The date is unclear or ambiguous. Write it as YYYY-MM-DD"
    OTHER_DATE = "The patient has no cine of that date. Give the date of the scan, not of its report"
    OTHER_ACCESSION = "The patient has no cine with that accession number"
    CONFLICT = (
        "These rows differ, but fit the same exam, so the visit is ambiguous. Keep one row for each exam, and give an "
        "undated exam its date in --groups"
    )


@dataclass(frozen=True)
class _KnownExam:
    """An exam with the names by which a table may know it. A second copy has the `exam_id` of the one that counts."""

    exam_id: str
    subject: str
    patient_id: str
    paths: tuple[str, ...]
    accession_number: str | None
    study_date: date | None
    has_cine: bool


class Cell(NamedTuple):
    value: float
    line: int


class Matched(NamedTuple):
    """Each exam's cells by its ID, and notes on the rows that aren't used."""

    cells: Mapping[str, Mapping[Measure, Cell]]
    notes: list[str]


def match_exams(rows: Sequence[LabRow], exams: pa.Table, identifiers: pa.Table) -> Matched:
    """Match rows to tables/exams, by the names in private/exams. A row's place counts before its patient."""
    known = _known_exams(exams, identifiers)
    by_place = _exams_by_name(known, [row.place for row in rows], of_places=True)
    by_patient = _exams_by_name(known, [row.patient_id for row in rows], of_places=False)
    _add_ids_without_zeros(by_patient, known, {row.patient_id or "" for row in rows})
    unused, rows_of = defaultdict[_Unmatched, list[int]](list), defaultdict[str, list[LabRow]](list)
    for row in rows:
        placed, named = by_place.get(row.place or "", set()), by_patient.get(row.patient_id or "", set())
        found = _choose_exam(row, list(placed & named or placed or named))
        if isinstance(found, _KnownExam):
            rows_of[found.exam_id].append(row)
        elif row.values:
            unused[found].append(row.line)
    cells = dict[str, dict[Measure, Cell]]()
    for exam_id, its_rows in rows_of.items():
        if given := {measure: Cell(value, row.line) for row in its_rows for measure, value in row.values.items()}:
            if _are_of_one_visit(its_rows):
                cells[exam_id] = given
            else:
                unused[_Unmatched.CONFLICT] += [row.line for row in its_rows]
    return Matched(cells, [f"Not used: {on_lines(lines)}. {reason}." for reason, lines in unused.items()])


def _are_of_one_visit(rows: Sequence[LabRow]) -> bool:
    """Say whether the rows that fit one exam are surely about one visit. Without a date, they must be alike."""
    dates, cells = {row.study_date for row in rows}, {cell for row in rows for cell in row.values.items()}
    if len(dates - {None}) > 1 or len(cells) > len(dict(cells)):
        return False
    return dates != {None} or all(len(row.values) == len(cells) for row in rows)


def _known_exams(exams: pa.Table, identifiers: pa.Table) -> list[_KnownExam]:
    public = {exam["exam_id"]: exam for exam in exams.select(["exam_id", "subject_id", "status"]).to_pylist()}
    counted, known = counted_exams(exams), list[_KnownExam]()
    for private in identifiers.to_pylist():
        if private["exam_id"] in counted:
            exam = public[counted[private["exam_id"]]]
            names = private["patient_id"] or "", (private["path"],), private["accession_number"], private["study_date"]
            known.append(_KnownExam(exam["exam_id"], exam["subject_id"], *names, exam["status"] != Status.SKIPPED))
    # Without its exam's date, an undated copy would fit a row of any other visit.
    dates = {exam.exam_id: exam.study_date for exam in known if exam.study_date}
    return [replace(exam, study_date=exam.study_date or dates.get(exam.exam_id)) for exam in known]


def _exams_by_name(
    exams: Sequence[_KnownExam], names: Sequence[str | None], of_places: bool
) -> defaultdict[str, set[_KnownExam]]:
    found = defaultdict[str, set[_KnownExam]](set)
    for exam, name in zip(exams, match_rows(exams, {name: name for name in names if name}, of_places), strict=True):
        if name:
            found[name].add(exam)
    return found


def _add_ids_without_zeros(
    found: defaultdict[str, set[_KnownExam]], exams: Sequence[_KnownExam], ids: Collection[str]
) -> None:
    """Let 815 mean 0815 even if another exam has 815, unless the table's `ids` show that it has kept its zeros."""
    if not any(patient_id.startswith("0") for patient_id in ids):
        for exam in exams:
            if exam.patient_id and (number := plain_number(exam.patient_id)) in ids:
                found[number].add(exam)


def _choose_exam(row: LabRow, exams: Sequence[_KnownExam]) -> _KnownExam | _Unmatched:
    """Choose among the exams that a row names. One without a date or an accession number could have any."""
    if not exams:
        return _Unmatched.UNKNOWN
    if not (exams := [exam for exam in exams if exam.has_cine]):
        return _Unmatched.NO_CINE
    accession = plain_number(row.accession_number or "")
    if numbered := [exam for exam in exams if accession and plain_number(exam.accession_number or "") == accession]:
        exams = numbered
    elif row.study_date:
        dated = [exam for exam in exams if str(exam.study_date) == row.study_date]
        if not (exams := dated or [exam for exam in exams if not exam.study_date]):
            return _Unmatched.OTHER_DATE
    elif row.has_unclear_date and any(exam.study_date for exam in exams):
        return _Unmatched.UNCLEAR_DATE
    elif accession and all(exam.accession_number for exam in exams):
        return _Unmatched.OTHER_ACCESSION
    if len({exam.exam_id for exam in exams}) == 1:
        return exams[0]
    return _Unmatched.SEVERAL_VISITS if len({exam.subject for exam in exams}) == 1 else _Unmatched.SEVERAL_PATIENTS
