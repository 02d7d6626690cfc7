"""Read users' CSV files, such as the table that gives each patient a diagnostic group."""

import csv
from collections.abc import Sequence

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.storage.locations import Location

# The surest first. The codes are those in the tables of M&Ms and M&Ms-2, and `patient #` often just counts the rows.
KEY_COLUMNS = ("patient id", "patient", "folder", "id", "external code", "subject code", "patient #")
GROUP_COLUMNS = ("group", "pathology", "disease")


def read_groups(path: Location) -> dict[str, str]:
    """Map folders or patient IDs to groups, from a CSV file with `group` and one of `patient`, `folder` or `id`."""
    return read_columns(read_groups_file(path), str(path), KEY_COLUMNS, GROUP_COLUMNS)


def read_groups_file(path: Location) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"--groups {path}: {error.strerror}.") from error


def read_columns(content: bytes, path: str, keys: Sequence[str], values: Sequence[str]) -> dict[str, str]:
    """Map one column of a CSV file to another. They are the first of `keys` and of `values` that the header has."""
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
    """Return a CSV file's headings, as `letters` gives them, and each row with its line's number.

    The header is the first line that has one of `keys` and one of `values`.
    """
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
    """Return the index of the header's line, which may lie below a title, and its delimiter."""
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = list(map(letters, next(csv.reader([line], delimiter=delimiter), [])))
            key, value = ([name for name in map(letters, column) if name in names] for column in (keys, values))
            if key and value and names.count(key[0]) == names.count(value[0]) == 1:
                return number, delimiter
    raise UsageError(f'{path} needs a header with one column "{values[0]}", and one named "{keys[0]}".')


def letters(cell: str) -> str:
    """Reduce a heading to its lower-case letters and "#", so that its spelling matters less."""
    return "".join(letter for letter in cell.lower() if letter.isalpha() or letter == "#")
