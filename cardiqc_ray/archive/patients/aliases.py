"""Match the rows of a user's table to stacks: by a path, a patient ID, or the name of a file or folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol, TypeVar

from cardiqc_ray.archive.dicom.subjects import unless_placeholder
from cardiqc_ray.archive.volumes.nifti import nifti_stem
from cardiqc_ray.core.errors import UsageError

Value = TypeVar("Value")
_REMEDY = 'Name each patient by ID, or by the path under the input folder, such as "./{}".'


class Known(Protocol):
    """The names by which a table may know a stack or an exam. `paths` are files or folders under INPUT."""

    @property
    def subject(self) -> str: ...
    @property
    def patient_id(self) -> str: ...
    @property
    def paths(self) -> tuple[str, ...]: ...


class Aliases(NamedTuple):
    """The names of something that is neither a `StackRef` nor an `ExamRef`, such as a labelled exam."""

    subject: str
    patient_id: str
    paths: tuple[str, ...]


def match_rows(stacks: Sequence[Known], table: Mapping[str, Value], of_places: bool = False) -> list[Value | None]:
    """Return each stack's value in the table: by its longest path, else its patient ID, else a name along its path.

    A name could be anybody's, as a series' number may be another patient's, so a doubt about one is an error. In a
    table that holds some exams' IDs, a number is an ID, and doesn't name the folder of an exam with another ID. In a
    table `of_places`, a row that names one patient's file or folder isn't another's patient ID.
    """
    if not table:
        return [None] * len(stacks)
    paths = {str(PurePosixPath(row)): row for row in table if "/" in row}
    names = [_names(stack) for stack in stacks]
    rows_of_id = _lookup(table, {stack.patient_id for stack in stacks})
    rows_of_name = _lookup(table, {name for stack_names in names for name in stack_names})
    by_id = [dict.fromkeys(rows_of_id(stack.patient_id), f"the ID {stack.patient_id}") for stack in stacks]
    by_name = [{row: place for name, place in places.items() for row in rows_of_name(name)} for places in names]
    if of_places:
        owners = defaultdict[str, set[str]](set)
        for stack, places in zip(stacks, by_name, strict=True):
            for row in places:
                owners[row].add(stack.subject)
        by_id = [
            {row: meaning for row, meaning in ids.items() if row not in owners or stack.subject in owners[row]}
            for stack, ids in zip(stacks, by_id, strict=True)
        ]
    # What each row could mean, and whose that is.
    as_id, as_any = (defaultdict[str, dict[str, str]](dict) for _ in range(2))
    for stack, ids, places in zip(stacks, by_id, by_name, strict=True):
        for meanings, matches in ((as_id, ids), (as_any, ids | places)):
            for row, place in matches.items():
                meanings[row].setdefault(place, stack.subject)
    values, holds_ids = list[Value | None](), not of_places and any(by_id)
    for stack, ids, places in zip(stacks, by_id, by_name, strict=True):
        if path := next((paths[str(place)] for place in _places(stack) if str(place) in paths), None):
            values.append(table[path])
            continue
        rows, meanings = (ids, as_id) if ids else (places, as_any)
        for row in rows:
            _refuse_ambiguous(row, meanings[row], rows, table)
        another_id = holds_ids and not ids and unless_placeholder(stack.patient_id)
        values.append(next((table[row] for row in rows if not (another_id and plain_number(row).isdecimal())), None))
    return values


def _refuse_ambiguous(
    row: str, meanings: Mapping[str, str], rows: Mapping[str, str], table: Mapping[str, Value]
) -> None:
    remedy = _REMEDY.format(min(rows.values(), key=len).removeprefix("the ID "))
    if other := next((other for other in rows if table[other] != table[row]), None):
        whose = max(rows[row], rows[other], key=len)
        raise UsageError(f'The table is ambiguous: its rows "{row}" and "{other}" both fit {whose}. {remedy}')
    # One name in sister folders, as in visit1/smith and visit2/smith, is one person. A bare number needn't be.
    if len(set(meanings.values())) > 1 and (row.isdecimal() or len({place.count("/") for place in meanings}) > 1):
        first, second, *_ = meanings
        raise UsageError(f'The table is ambiguous: its row "{row}" fits both {first} and {second}. {remedy}')


def _places(stack: Known) -> list[PurePosixPath]:
    """Return the stack's files and the folders above them, the longest first."""
    paths = [PurePosixPath(text) for path in stack.paths for text in (path, nifti_stem(path) or path)]
    return sorted((place for path in paths for place in (path, *path.parents)), key=lambda place: -len(place.parts))


def _names(stack: Known) -> dict[str, str]:
    """Map each name along the stack's paths to the first file or folder that has it."""
    names: dict[str, str] = {}
    for path in map(PurePosixPath, stack.paths):
        for place in (*reversed(path.parents), path):
            for name in filter(None, (place.name, nifti_stem(place.name))):
                names.setdefault(name, str(place))
    return names


def _lookup(rows: Iterable[str], names: Collection[str]) -> Callable[[str], list[str]]:
    """Return a function from a name to its rows: the row of that very name, or else those of the same number.

    A row that is exactly one of `names` is never taken for another.
    """
    exact, numbers = set(rows), defaultdict[str, list[str]](list)
    for row in rows:
        if row not in names:
            numbers[plain_number(row)].append(row)
    return lambda name: [name] if name in exact else numbers.get(plain_number(name), [])


def plain_number(name: str) -> str:
    """Write a number without leading zeros, which spreadsheets drop, and without the ".0" that pandas may add."""
    number = re.fullmatch(r"0*(\d+)(?:\.0)?", name)
    return number[1] if number else name
