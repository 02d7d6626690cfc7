"""The table that gives each patient a diagnostic group."""

import csv
from collections.abc import Sequence

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.storage.locations import Location

# The surest first. The codes are those in the tables of M&Ms and M&Ms-2, and `patient #` often just counts the rows.
KEY_COLUMNS = ("patient id", "patient", "folder", "id", "external code", "subject code", "patient #")
GROUP_COLUMNS = ("group", "pathology", "disease")


def read_groups(path: Location) -> dict[str, str]:
    """{folder or patient ID: group}, from a CSV file with a column `group` and one of `patient`, `folder` or `id`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"--groups {path}: {error.strerror}.") from error
    return read_columns(content, str(path), KEY_COLUMNS, GROUP_COLUMNS)


def read_columns(content: bytes, path: str, keys: Sequence[str], values: Sequence[str]) -> dict[str, str]:
    """One column of a CSV file by another. Each is the first of these names that the header has."""
    header, rows = read_cells(content, path, keys, values)
    key, value = (next(header.index(n) for n in map(letters, names) if n in header) for names in (keys, values))
    table: dict[str, str] = {}
    for line, cells in rows:
        name = cells[key].replace("\\", "/").strip("/")
        if name and cells[value] and table.setdefault(name, cells[value]) != cells[value]:
            raise UsageError(f"{path}, line {line}: this row's name was given another {values[0]} above.")
    if not table:
        raise UsageError(f"{path} has no row with a {values[0]}.")
    return table


def read_cells(
    content: bytes, path: str, keys: Sequence[str], values: Sequence[str]
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The `letters` of a header that has one of `keys` and one of `values`, and each row with its line's number."""
    try:
        lines = content.decode("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise UsageError(f'{path} isn\'t UTF-8 text. Save it as "CSV UTF-8".') from error
    try:
        start, delimiter = _find_header(lines, path, keys, values)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        header = list(map(letters, next(reader)))
        rows = [(start + reader.line_num, [cell.strip().rstrip("\0") for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"{path} isn't valid CSV: {error}.") from error
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: more cells than the header has. Quote text that holds {delimiter!r}."
            )
        cells += [""] * len(header)
    return header, rows


def _find_header(lines: list[str], path: str, keys: Sequence[str], values: Sequence[str]) -> tuple[int, str]:
    """The header's line, which may lie below a title, and its delimiter."""
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = list(map(letters, next(csv.reader([line], delimiter=delimiter), [])))
            key, value = ([name for name in map(letters, column) if name in names] for column in (keys, values))
            if key and value and names.count(key[0]) == names.count(value[0]) == 1:
                return number, delimiter
    raise UsageError(f'{path} needs a header with one column "{values[0]}", and one named "{keys[0]}".')


def letters(cell: str) -> str:
    return "".join(letter for letter in cell.lower() if letter.isalpha() or letter == "#")
