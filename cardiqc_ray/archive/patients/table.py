"""Read the table of --groups, and find what it says of each exam."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Self, TypeVar

from cardiqc_ray.archive.dicom.visits import OLDEST_YEARS
from cardiqc_ray.archive.patients.aliases import match_rows
from cardiqc_ray.archive.patients.groups import GROUP_COLUMNS, KEY_COLUMNS, letters, read_cells, read_groups_file
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import ExamRef
from cardiqc_ray.core.types import Json
from cardiqc_ray.storage.locations import Location

Value = TypeVar("Value")
_PLACE_COLUMNS = ("folder", "file", "path")
# What a figure in each unit is multiplied by. methods/body.py tells the other metric units apart by a figure's size.
_UNITS = {
    "age_years": {"": 1, "y": 1, "yrs": 1, "years": 1, "months": 1 / 12},
    "height": {"": 1, "m": 1, "cm": 1, "mm": 1, "in": 0.0254, "inches": 0.0254},
    "weight": {"": 1, "kg": 1, "g": 1, "lb": 0.45359, "lbs": 0.45359},
}
_FIGURE_HEADINGS = ("{}", "body {}", "patient {}", "{} at scan", "{} at exam", "{} at mri", "{} at cmr")
# For each of these columns, the unit that each of its headings states.
_UNIT_OF_HEADING = {
    name: {letters(form.format(name.partition("_")[0]) + unit): unit for form in _FIGURE_HEADINGS for unit in units}
    for name, units in _UNITS.items()
}
# The headings that each field of `_Cells` may have, the likeliest first.
_HEADINGS: dict[str, Sequence[str]] = {
    "patient_id": [name for name in KEY_COLUMNS if name not in _PLACE_COLUMNS],
    "place": _PLACE_COLUMNS,
    "group": GROUP_COLUMNS,
    "sex": ("sex", "gender", "patient sex"),
    "study_date": ("study date", "scan date", "exam date", "mri date", "date"),
    "accession_number": ("accession number", "accession"),
    **{name: list(headings) for name, headings in _UNIT_OF_HEADING.items()},
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F", "o": "O", "other": "O"}
_BLANK = ("", "-", "?", "na", "n/a", "nan", "none", "null", "unknown")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *(form.format(month) for form in ("%d {} %Y", "%d-{}-%Y", "%d{}%Y", "{} %d, %Y") for month in ("%b", "%B")),
)
_TIME_OF_DAY = re.compile(r"(?<=\d)[ T]+\d.*")


@dataclass(frozen=True)
class _Cells:
    """The columns that the table may have. A cell that is blank or unclear is None."""

    line: int | None = None
    patient_id: str | None = None
    # A file or folder under INPUT.
    place: str | None = None
    group: str | None = None
    sex: str | None = None
    # These five are about one visit, and not about the patient's others. The date is YYYY-MM-DD.
    study_date: str | None = None
    accession_number: str | None = None
    age_years: float | None = None
    height: float | None = None
    weight: float | None = None


@dataclass(frozen=True)
class PatientRow(_Cells):
    """One row of the table."""

    # The columns whose cells here aren't blank, but mean nothing for sure.
    unread: tuple[str, ...] = ()
    # Release 0.2.0 stored this, which may be a patient's ID or a place.
    name: str | None = None


@dataclass(frozen=True)
class ExamEntry(_Cells):
    """What the rows about one exam agree on. `line` is that of the first row about this very visit."""

    # The patient's ID, if the exam was found by its file or folder. It then overrules the headers' ID.
    hospital_id: str | None = None
    # Whether any row of the patient has an age, height or weight.
    patient_has_sizes: bool = False

    def of_patient(self) -> Self:
        """Return only what holds for all of the patient's visits."""
        return replace(self, study_date=None, accession_number=None, age_years=None, height=None, weight=None)


@dataclass(frozen=True)
class PatientTable:
    """The table's rows, and how many of its columns weren't recognised."""

    rows: tuple[PatientRow, ...] = ()
    unknown_columns: int = 0

    def to_json(self) -> list[Json]:
        """Return the form that private/groups.json has: each row's known cells, with the count in the first row."""
        rows = [{name: value for name, value in asdict(row).items() if value is not None} for row in self.rows]
        return [rows[0] | {"unknown_columns": self.unknown_columns}, *rows[1:]] if rows else []

    @classmethod
    def from_json(cls, stored: list[dict[str, Any]] | dict[str, str]) -> Self:
        """Read what `to_json` gave, or the form of release 0.2.0, which kept only each name's group."""
        if isinstance(stored, dict):
            return cls(tuple(PatientRow(line, name=name, group=stored[name]) for line, name in enumerate(stored, 1)))
        rows: list[dict[str, Any]] = [row | {"unread": tuple(row["unread"])} for row in stored]
        unknown_columns = rows[0].pop("unknown_columns", 0) if rows else 0
        return cls(tuple(PatientRow(**row) for row in rows), unknown_columns)


def read_patients(path: Location) -> PatientTable:
    """Read the rows that name a patient or a place, and say something more."""
    wanted = [heading for name in _HEADINGS if name not in ("patient_id", "place") for heading in _HEADINGS[name]]
    header, lines = read_cells(read_groups_file(path), str(path), (*KEY_COLUMNS, *_PLACE_COLUMNS), wanted)
    values, unread = defaultdict[int, dict[str, Any]](dict), defaultdict[int, list[str]](list)
    for name, headings in _HEADINGS.items():
        if heading := next((heading for heading in map(letters, headings) if heading in header), None):
            texts = [cells[header.index(heading)] for _, cells in lines]
            for (line, _), text, value in zip(lines, texts, _parse_column(name, heading, texts), strict=True):
                if value is not None:
                    values[line][name] = value
                elif text.lower() not in _BLANK:
                    unread[line].append(_in_words(name))
    rows, groups = list[PatientRow](), dict[str, str]()
    for line, _ in lines:
        row = PatientRow(line, unread=tuple(unread[line]), **values[line])
        if (key := row.patient_id or row.place) and len(values[line]) > 1:
            if row.group and groups.setdefault(key, row.group) != row.group:
                raise UsageError(f"{path}, line {line}: this row's name was given another group above.")
            rows.append(row)
    if not rows:
        raise UsageError(f"{path} has no row with a group, or with anything else about a patient.")
    known = {letters(heading) for headings in _HEADINGS.values() for heading in headings}
    return PatientTable(tuple(rows), sum(bool(heading) and heading not in known for heading in header))


def _parse_column(name: str, heading: str, texts: list[str]) -> Sequence[str | float | None]:
    if name in _UNITS:
        return [_parse_figure(name, text, _UNIT_OF_HEADING[name][heading]) for text in texts]
    if name == "study_date":
        return _parse_dates(texts)
    if name == "sex":
        return [_SEXES.get(text.lower()) for text in texts]
    return [(text if name == "group" else text.replace("\\", "/").strip("/")) or None for text in texts]


def _parse_figure(name: str, text: str, heading_unit: str) -> float | None:
    found = re.fullmatch(r"(\d{1,6}(?:[.,]\d+)?) ?([a-z]*)", text.lower())
    if not found or (factor := _UNITS[name].get(found[2] or heading_unit)) is None:
        return None
    value = round(float(found[1].replace(",", ".")) * factor, 3)
    return None if name == "age_years" and value > OLDEST_YEARS else value


def _parse_dates(texts: list[str]) -> list[str | None]:
    """Parse a column in the format that reads the most cells. If two read as many, they must agree on a cell."""
    readings = [[_parse_date(text, form) for text in texts] for form in _DATE_FORMATS]
    fewest_unread = min(reading.count(None) for reading in readings)
    best = [reading for reading in readings if reading.count(None) == fewest_unread]
    return [_agreed(days) for days in zip(*best, strict=True)]


def _parse_date(text: str, form: str) -> str | None:
    with suppress(ValueError):
        day = _TIME_OF_DAY.sub("", text)
        if len(day) >= 8:  # Or 43893, a spreadsheet's count of days, would be read as 3 September 4389.
            return datetime.strptime(day, form).date().isoformat()
    return None


def _agreed(values: Iterable[Value | None]) -> Value | None:
    """Return the value that all agree on, leaving None aside, or None if they differ."""
    known = {value for value in values if value is not None}
    return known.pop() if len(known) == 1 else None


def entries_of_exams(exams: Sequence[ExamRef], table: PatientTable) -> dict[str, ExamEntry]:
    """Map the name of each exam that the table knows to what it says. A row's place counts before its patient."""
    entries = dict[str, ExamEntry]()

    def match_by(key_of: Callable[[PatientRow], str | None], of_places: bool = False) -> None:
        by_key = defaultdict[str, list[PatientRow]](list)
        for row in table.rows:
            if key := key_of(row):
                by_key[key].append(row)
        # A folder's name that several patients have, such as "baseline", names nobody.
        named = {key: rows for key, rows in by_key.items() if len({row.patient_id for row in rows}) == 1}
        waiting = [exam for exam in exams if exam.name not in entries]
        for exam, rows in zip(waiting, match_rows(waiting, named, of_places), strict=True):
            if rows:
                entry = _entry(rows, exam.details.get("study_date"))
                entries[exam.name] = replace(entry, hospital_id=entry.patient_id) if of_places else entry

    match_by(lambda row: row.place, of_places=True)
    match_by(lambda row: row.patient_id)
    match_by(lambda row: row.name)
    return entries


def _entry(rows: list[PatientRow], day: str | None) -> ExamEntry:
    """Combine a patient's rows. Of the visit on `day`, only the rows of that day tell, or else those of no day."""
    of_visit = [row for row in rows if day and row.study_date == day]
    of_visit = of_visit or [row for row in rows if not (day and row.study_date)]
    return ExamEntry(
        line=of_visit[0].line if of_visit else None,
        patient_id=_agreed(row.patient_id for row in rows),
        place=_agreed(row.place for row in rows),
        group=_agreed(row.group for row in rows),
        sex=_agreed(row.sex for row in rows),
        study_date=_agreed(row.study_date for row in of_visit),
        accession_number=_agreed(row.accession_number for row in of_visit),
        age_years=_agreed(row.age_years for row in of_visit),
        height=_agreed(row.height for row in of_visit),
        weight=_agreed(row.weight for row in of_visit),
        patient_has_sizes=any(size is not None for row in rows for size in (row.age_years, row.height, row.weight)),
    )


def table_notes(table: PatientTable) -> list[str]:
    """Return notes on what wasn't understood. They quote no cell, since notes are kept outside private/."""
    notes = []
    if table.unknown_columns:
        taken = [_in_words(name) for name in _HEADINGS if any(getattr(row, name) is not None for row in table.rows)]
        notes.append(
            f"The table of groups gave: {', '.join(taken)}. "
            f"Of its columns, {table.unknown_columns:,} weren't recognised."
        )
    if unread := Counter(name for row in table.rows for name in row.unread):
        listed = ", ".join(f"{name} in {count:,} rows" for name, count in unread.items())
        notes.append(
            f"The table of groups is unclear, and isn't used, for {listed}. "
            "Write dates as YYYY-MM-DD, and sex as F or M."
        )
    return notes


def _in_words(name: str) -> str:
    return name.removesuffix("_years").replace("_", " ")
