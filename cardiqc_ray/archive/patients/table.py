"""The table of --groups: what it says of each patient or visit, and which of its rows is which exam's."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from cardiqc_ray.archive.patients.aliases import match_rows
from cardiqc_ray.archive.patients.groups import GROUP_COLUMNS, KEY_COLUMNS, letters, read_cells
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import ExamRef
from cardiqc_ray.core.types import Row
from cardiqc_ray.storage.locations import Location

_PLACES = ("folder", "file", "path")
# What a unit is multiplied by. A figure in any other metric unit is told by its size, in methods/body.py.
_UNITS = {
    "age_years": {"": 1, "y": 1, "yrs": 1, "years": 1, "months": 1 / 12},
    "height": {"": 1, "m": 1, "cm": 1, "mm": 1, "in": 0.0254, "inches": 0.0254},
    "weight": {"": 1, "kg": 1, "g": 1, "lb": 0.45359, "lbs": 0.45359},
}
# The words that may stand before and after "age", "height" or "weight" in a heading.
_AROUND = (("", ""), ("body", ""), ("patient", ""), *(("", f"at {one}") for one in ("scan", "exam", "mri", "cmr")))
_HEADINGS = {
    "patient_id": [name for name in KEY_COLUMNS if name not in _PLACES],
    "place": _PLACES,
    "group": GROUP_COLUMNS,
    "sex": ("sex", "gender", "patient sex"),
    "study_date": ("study date", "scan date", "exam date", "mri date", "date"),
    "accession_number": ("accession number", "accession"),
} | {
    name: [f"{before} {name.partition('_')[0]} {after} {unit}" for before, after in _AROUND for unit in units]
    for name, units in _UNITS.items()
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F", "o": "O", "other": "O"}
_BLANK = ("", "-", "?", "na", "n/a", "nan", "none", "null", "unknown")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *(form.format(month) for form in ("%d {} %Y", "%d-{}-%Y", "%d{}%Y", "{} %d, %Y") for month in ("%b", "%B")),
)
_TIME_OF_DAY = re.compile(r"(?<=\d)[ T]+\d.*")
# What a row says of one visit, and not of its patient's others.
OF_A_VISIT = ("study_date", "accession_number", "age_years", "height", "weight")
_OLDEST_YEARS = 120


def read_patients(path: Location) -> list[Row]:
    """Each row's `line` and the cells that it has. `unread` names the columns whose cells mean nothing sure.

    The first row also counts the table's `unknown_columns`.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"--groups {path}: {error.strerror}.") from error
    wanted = [heading for name, own in _HEADINGS.items() if name not in ("patient_id", "place") for heading in own]
    header, lines = read_cells(content, str(path), (*KEY_COLUMNS, *_PLACES), wanted)
    rows: list[Row] = [{"line": line, "unread": []} for line, _ in lines]
    for name, headings in _HEADINGS.items():
        if heading := next((one for one in map(letters, headings) if one in header), None):
            texts = [cells[header.index(heading)] for _, cells in lines]
            for row, text, value in zip(rows, texts, _values(name, heading, texts), strict=True):
                if value is not None:
                    row[name] = value
                elif text.lower() not in _BLANK:
                    row["unread"].append(_in_words(name))
    rows = [row for row in rows if ("patient_id" in row or "place" in row) and len(row) > 3]
    groups: dict[str, str] = {}
    for row in rows:
        if "group" in row and groups.setdefault(row.get("patient_id") or row["place"], row["group"]) != row["group"]:
            raise UsageError(f"{path}, line {row['line']}: this row's name was given another group above.")
    if not rows:
        raise UsageError(f"{path} has no row with a group, or with anything else about a patient.")
    known = {letters(heading) for own in _HEADINGS.values() for heading in own}
    rows[0]["unknown_columns"] = sum(bool(heading) and heading not in known for heading in header)
    return rows


def _values(name: str, heading: str, texts: list[str]) -> Sequence[object]:
    if name in _UNITS:
        before = "|".join(letters(f"{before}{name.partition('_')[0]}{after}") for before, after in _AROUND[::-1])
        unit = re.sub(f"^({before})", "", heading)
        return [_figure(name, text, unit) for text in texts]
    if name == "study_date":
        return _dates(texts)
    if name == "sex":
        return [_SEXES.get(text.lower()) for text in texts]
    return [(text if name == "group" else text.replace("\\", "/").strip("/")) or None for text in texts]


def _figure(name: str, text: str, unit: str) -> float | None:
    found = re.fullmatch(r"(\d{1,6}(?:[.,]\d+)?) ?([a-z]*)", text.lower())
    if not found or (factor := _UNITS[name].get(found[2] or unit)) is None:
        return None
    value = round(float(found[1].replace(",", ".")) * factor, 3)
    return None if name == "age_years" and value > _OLDEST_YEARS else value


def _dates(texts: list[str]) -> list[str | None]:
    """In the format that reads the most cells. Where two read as many, as 3/4/2020 allows, they have to agree."""
    readings = [[_date(text, form) for text in texts] for form in _DATE_FORMATS]
    fewest = min(own.count(None) for own in readings)
    best = zip(*(own for own in readings if own.count(None) == fewest), strict=True)
    return [days.pop() if len(days := set(own) - {None}) == 1 else None for own in best]


def _date(text: str, form: str) -> str | None:
    with suppress(ValueError):
        day = _TIME_OF_DAY.sub("", text)
        if len(day) >= 8:  # Or 43893, a spreadsheet's count of days, would be read as 3 September 4389.
            return datetime.strptime(day, form).date().isoformat()
    return None


def rows_of_exams(exams: Sequence[ExamRef], rows: Sequence[Row]) -> dict[str, Row]:
    """What the table says of each exam that it knows, by the exam's name.

    A row's folder or file counts before its patient. Found that way, its patient is the exam's `hospital_id`.
    The rows that a run of 0.2.0 stored have a `name`, which may be either.
    """
    stated: dict[str, Row] = {}
    for key in ("place", "patient_id", "name"):
        table = defaultdict[str, list[Row]](list)
        for row in rows:
            table[row.get(key, "")].append(row)
        # A folder's name that several patients have, such as "baseline", names nobody.
        named = {name: own for name, own in table.items() if name and len({r.get("patient_id") for r in own}) == 1}
        waiting = [exam for exam in exams if exam.name not in stated]
        for exam, own in zip(waiting, match_rows(waiting, named, of_places=key == "place"), strict=True):
            if own:
                row = _of_the_visit(own, exam.details.get("study_date"))
                stated[exam.name] = row | {"hospital_id": row.get("patient_id")} if key == "place" else row
    return stated


def _of_the_visit(rows: list[Row], day: str | None) -> Row:
    """What a patient's rows agree on. Of one visit, only those rows tell that are of its day, or of none."""
    fitting = [row for row in rows if day and row.get("study_date") == day]
    fitting = fitting or [row for row in rows if not (day and row.get("study_date"))]
    agreed = {"line": fitting[0]["line"] if fitting else None}
    for name in _HEADINGS:
        values = {row[name] for row in (fitting if name in OF_A_VISIT else rows) if name in row}
        agreed |= {name: values.pop()} if len(values) == 1 else {}
    return agreed | {"has_sizes": any(name in row for row in rows for name in _UNITS)}


def table_notes(rows: Sequence[Row]) -> list[str]:
    """They quote no cell, since notes are kept outside private/."""
    notes, counts = [], Counter(name for row in rows for name in row["unread"])
    if rows and (unknown := rows[0].get("unknown_columns")):
        taken = [_in_words(name) for name in _HEADINGS if any(name in row for row in rows)]
        notes.append(f"The table of groups gave: {', '.join(taken)}. Of its columns, {unknown:,} weren't recognised.")
    if not counts:
        return notes
    listed = ", ".join(f"{name} in {count:,} rows" for name, count in counts.items())
    return [
        *notes,
        f"The table of groups is unclear, and isn't used, for {listed}. Write dates as YYYY-MM-DD, and sex as F or M.",
    ]


def _in_words(name: str) -> str:
    return name.removesuffix("_years").replace("_", " ")
