"""From the catalog to a manifest, one part at a time. A part whose images are the same as last time is kept.

A part is the DICOM images that may be of one exam, or else all the files of other formats.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cardiqc_ray.archive.catalog import Catalog, source_of
from cardiqc_ray.archive.dicom.exams import assemble_visit
from cardiqc_ray.archive.dicom.header import Exam
from cardiqc_ray.archive.dicom.selection import SelectStacks
from cardiqc_ray.archive.dicom.subjects import by_exam, identify, may_be_one_exam
from cardiqc_ray.archive.encoding import from_json, pack_stack, stack_json, to_json
from cardiqc_ray.archive.inventory import assemble_folders, folder_of
from cardiqc_ray.archive.survey import is_picture
from cardiqc_ray.core.manifest import ExamRef, Failure, Manifest, Source, StackRef, Status
from cardiqc_ray.storage.locations import Location

Sign = Callable[[StackRef, Manifest], str]
_NOT_DICOM = "other formats"


@dataclass(kw_only=True)
class Scan(Manifest):
    """A manifest whose files stay in the catalog: it has no `stamps` or `left_out`, and its stacks are summaries."""

    catalog: Catalog
    selection: str
    _numbers: dict[tuple[str, str], int] = field(default_factory=dict)

    def add(self, number: int, summary: StackRef) -> None:
        self.stacks.append(summary)
        self._numbers[summary.name, summary.signature] = number

    def number(self, ref: StackRef) -> int:
        """In the catalog."""
        return self._numbers[ref.name, ref.signature]

    def packed(self, ref: StackRef) -> bytes:
        query = "SELECT packed FROM stacks WHERE id = ?"
        return bytes(self.catalog.database.execute(query, [self.number(ref)]).fetchone()[0])

    def whole(self, ref: StackRef) -> StackRef:
        return from_json(StackRef, stack_json(self.packed(ref), ref.subject))

    def in_full(self) -> Manifest:
        rows = self.catalog.database.execute(
            "SELECT path, member, coalesce(u.status, f.status) AS fate, coalesce(u.reason, f.reason) "
            "FROM sources CROSS JOIN findings AS f ON f.source = id LEFT JOIN uses AS u ON u.source = id "
            "AND +part IN (SELECT id FROM parts WHERE selection = ?) WHERE stack IS NULL AND fate IS NOT NULL",
            [self.selection],
        )
        left_out = {source_of(path, member): Failure(Status(fate), reason) for path, member, fate, reason in rows}
        return Manifest(list(map(self.whole, self.stacks)), left_out, dict(self.catalog.stamps()), self.exams)


def assemble(catalog: Catalog, root: Location, selections: Sequence[SelectStacks], sign: Sign) -> list[Scan]:
    """Of a catalog whose every source has been examined."""
    exams = _exams_by_state(catalog)
    _forget_parts(catalog, exams)
    stored = set(catalog.database.execute("SELECT selection, state FROM parts"))
    for state, numbers in exams.items():
        if due := [select for select in selections if (select.__name__, state) not in stored]:
            images, located = catalog.images(numbers)
            visits = by_exam(images)
            for select in due:
                part = _Part(catalog, select, state, sign, located.__getitem__)
                for exam, own in visits.items():
                    part.store(assemble_visit(own, exam, "", select), exam)
    findings = catalog.other_findings()
    pictured = {folder_of(source) for source in findings if is_picture(source)}
    beside_dicom = pictured and pictured.intersection(map(folder_of, catalog.dicom_sources()))
    for select in selections:
        found = assemble_folders(root, findings, beside_dicom, select)
        _Part(catalog, select, _NOT_DICOM, sign, catalog.locate).store(found, None)
    return [_read_scan(catalog, select.__name__) for select in selections]


def _exams_by_state(catalog: Catalog) -> dict[str, list[int]]:
    """Each part's exams. Images are numbered as they come, so their count and last number tell if any has changed."""
    rows = catalog.database.execute(
        "SELECT spelling, exam, count(*), max(images.id) FROM images JOIN exams ON exams.id = exam GROUP BY exam"
    )
    states = {Exam(*json.loads(spelling)): state for spelling, *state in rows}
    parts = (sorted(states[exam] for exam in own) for own in may_be_one_exam(states))
    return {to_json(part): [number for number, *_ in part] for part in parts}


def _forget_parts(catalog: Catalog, states: Mapping[str, object]) -> None:
    stored = catalog.database.execute("SELECT id, state FROM parts").fetchall()
    catalog.database.executemany("DELETE FROM parts WHERE id = ?", [[k] for k, state in stored if state not in states])
    for table in ("visits", "stacks", "uses"):
        catalog.database.execute(f"DELETE FROM {table} WHERE part NOT IN (SELECT id FROM parts)")


class _Part:
    def __init__(
        self,
        catalog: Catalog,
        select: SelectStacks,
        state: str,
        sign: Sign,
        locate: Callable[[Source], tuple[int, str]],
    ) -> None:
        self._database, self._sign, self._locate = catalog.database, sign, locate
        self._number = self._database.execute(
            "INSERT INTO parts VALUES (NULL, ?, ?)", [select.__name__, state]
        ).lastrowid

    def store(self, found: Manifest, exam: Exam | None) -> None:
        run, part, uses = self._database.execute, self._number, list[tuple[object, ...]]()
        for visit in found.exams:
            run("INSERT INTO visits VALUES (?, ?, ?)", [part, to_json(exam), to_json(visit)])
        for ref in found.stacks:
            located = {source: self._locate(source) for source in ref.sources}
            signature = self._sign(ref, Manifest(stamps={source: stamp for source, (_, stamp) in located.items()}))
            summary = replace(ref, sources=(), layout=(), stored=(), grid=None, times_ms=(), signature=signature)
            stack = run(
                "INSERT INTO stacks VALUES (NULL, ?, ?, ?)", [part, to_json(summary), pack_stack(ref)]
            ).lastrowid
            uses += [(located[source][0], part, stack, k, None, None) for k, source in enumerate(ref.sources)]
        used = {source for ref in found.stacks for source in ref.sources}
        left_out = ((source, fate) for source, fate in found.left_out.items() if source not in used)
        uses += [(self._locate(source)[0], part, None, 0, str(fate.status), fate.reason) for source, fate in left_out]
        self._database.executemany("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?)", uses)


def _read_scan(catalog: Catalog, selection: str) -> Scan:
    """In the order of `take_inventory`, and with each exam's subject, which only all exams together can tell."""

    def rows(columns: str, table: str) -> Iterator[Any]:
        query = f"SELECT {columns} FROM {table} WHERE part IN (SELECT id FROM parts WHERE selection = ?) ORDER BY rowid"
        return catalog.database.execute(query, [selection])

    visits = {Exam(*json.loads(exam)): from_json(ExamRef, text) for exam, text in rows("spelling, content", "visits")}
    stacks, scan = defaultdict[str, list[tuple[int, StackRef]]](list), Scan(catalog=catalog, selection=selection)
    for number, text in rows("id, summary", "stacks"):
        summary = from_json(StackRef, text)
        stacks[summary.exam].append((number, summary))
    for number, summary in stacks.pop("", ()):
        scan.add(number, summary)
    for exam, subject in sorted(identify(visits).items()):
        scan.exams.append(visit := replace(visits.pop(exam), subject=subject))
        for number, summary in stacks.pop(visit.name, ()):
            scan.add(number, replace(summary, subject=subject, exam=visit.name))
    return scan
