"""The table that gives each patient a diagnostic group."""

import csv
from pathlib import Path

from cardiqc_ray.core.errors import UsageError

_KEY_COLUMNS = ("patient", "patientid", "folder", "id")


def read_groups(path: Path) -> dict[str, str]:
    """{folder or patient ID: group}, from a CSV file with a column `group` and one of `patient`, `folder` or `id`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except OSError as error:
        raise UsageError(f"--groups {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f'{path} isn\'t UTF-8 text. Save it as "CSV UTF-8".') from error
    try:
        start, delimiter, key, group = _find_header(lines, path)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        width = len(next(reader))
        rows = [(start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"{path} isn't valid CSV: {error}.") from error
    groups: dict[str, str] = {}
    for line, cells in rows:
        if any(cells[width:]):
            raise UsageError(
                f"{path}, line {line}: more cells than the header has. Quote text that holds {delimiter!r}."
            )
        cells += [""] * width
        name = cells[key].replace("\\", "/").strip("/")
        if name and cells[group] and groups.setdefault(name, cells[group]) != cells[group]:
            raise UsageError(f"{path}, line {line}: this patient was given another group above.")
    if not groups:
        raise UsageError(f"{path} gives no patient a group.")
    return groups


def _find_header(lines: list[str], path: Path) -> tuple[int, str, int, int]:
    """The header's line, which may lie below a title; its delimiter; and the places of its two columns."""
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = [
                "".join(filter(str.isalpha, cell.lower())) for cell in next(csv.reader([line], delimiter=delimiter), [])
            ]
            keys = [names.index(name) for name in _KEY_COLUMNS if name in names]
            if keys and names.count("group") == 1:
                return number, delimiter, keys[0], names.index("group")
    raise UsageError(f'{path} needs a header with one column "group", and one named "patient", "folder" or "id".')
