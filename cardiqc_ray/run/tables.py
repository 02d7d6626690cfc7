"""The Parquet tables, derived afresh from the manifest and the records."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow as pa

from cardiqc_ray.archive.assembly import Scan
from cardiqc_ray.archive.patients.table import rows_of_exams, table_notes
from cardiqc_ray.core.manifest import Manifest, StackRef
from cardiqc_ray.core.pipeline import Tables
from cardiqc_ray.core.records import Record
from cardiqc_ray.core.types import Decision, Row
from cardiqc_ray.review.corrected_stacks import Corrector
from cardiqc_ray.review.decisions import lapsed_notes, standing
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run import schemas
from cardiqc_ray.run.departed import count_departed
from cardiqc_ray.run.files_table import FilesTable
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.images import SourceImages
from cardiqc_ray.run.masks import HASHES_FILE, hash_lines
from cardiqc_ray.run.reassembly import reassembly_notes
from cardiqc_ray.run.tally import Tally
from cardiqc_ray.storage.atomic import write_bytes
from cardiqc_ray.storage.tables import growing_table, read_table, write_table
from cardiqc_ray.study.exams import EXAMS_FILE, IDENTIFIERS_FILE, describe_exams, exam_notes, exam_table, exams_of

STACKS_FILE, SLICES_FILE = "tables/stacks/part-0.parquet", "tables/slices/part-0.parquet"
REPEATED_IMAGES = "repeated_images"
_FROM_THE_EXAM = ("exam_id", "subject_id", "group", "bsa_m2")


@dataclass
class Counts:
    """By status; `reasons` by status and reason, for files."""

    files: Counter[str] = field(default_factory=Counter)
    stacks: Counter[str] = field(default_factory=Counter)
    slices: Counter[str] = field(default_factory=Counter)
    flags: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @classmethod
    def from_json(cls, stored: Row) -> "Counts":
        reasons = {status: Counter(counts) for status, counts in stored["reasons"].items()}
        return cls(**{name: Counter(stored[name]) for name in ("files", "stacks", "slices", "flags")}, reasons=reasons)


def table_file(name: str) -> str:
    return f"tables/{name}/part-0.parquet"


def conclude(run: RunFolder, tables: Tables, manifest: Scan, patients: list[Row]) -> tuple[Counts, list[str]]:
    """Write the tables and the counts, and give notes. The table of `patients` holds until another is given."""
    stated, log = rows_of_exams(exams_of(manifest, manifest.stacks), patients), read_decisions(run.path)
    if patients:
        run.remember_patients(patients)
    counts, notes = write_tables(run, tables, manifest, stated, standing(log))
    run.describe(counts=vars(counts))
    notes += reassembly_notes(run)
    notes += lapsed_notes(read_table(run.path / STACKS_FILE).to_pylist(), log) if log else []
    if gone := count_departed(run):
        notes.append(
            f"{gone:,} earlier stacks are no longer under INPUT as they were. They left the tables and the report, "
            "and their masks and pictures are now in private/departed."
        )
    if patients and (unmatched := sum(ref.exam_name not in stated for ref in manifest.stacks)):
        notes.append(f"{unmatched:,} of {len(manifest.stacks):,} stacks have no row in the table of groups.")
    return counts, notes + table_notes(patients)


def write_tables(
    run: RunFolder,
    tables: Tables,
    manifest: Scan,
    stated: Mapping[str, Row],
    decisions: Mapping[str, Sequence[Decision]],
) -> tuple[Counts, list[str]]:
    """`stated` is what the table of patients says of each exam. With the counts come notes on the exams."""
    tally = Tally("ended")
    counts, refs, stacks = Counts(), list[StackRef](), list[Row]()
    sources = FilesTable(manifest)
    hashes = list[str]()
    with ExitStack() as files:
        add = {
            name: files.enter_context(growing_table(run.path / table_file(name), schema))
            for name, schema in {"slices": tables.slices, **tables.further}.items()
        }
        for ref, record in _under_corrections(run, tables, manifest, decisions):
            tally.add(record)
            hashes += hash_lines(record)
            sources.add(ref, record)
            stack, rows = _stack_row(ref, record), record.slices
            if tables.reviewed:
                stack, rows = tables.reviewed(stack, rows, decisions.get(record.stack_id, []))
            if record.is_stack:
                refs.append(ref)
                stacks.append(stack)
            counts.slices.update(map(tables.outcome, rows))
            for name, own in {"slices": rows, **record.further}.items():
                add[name]([{"stack_id": record.stack_id} | row for row in own])
    write_bytes(run.path / HASHES_FILE, "".join(hashes).encode())
    exams = describe_exams(run, exams_of(manifest, refs), stated)
    for ref, row in zip(refs, stacks, strict=True):
        row |= {name: exams[ref.exam_name][name] for name in _FROM_THE_EXAM}
        row |= tables.derived(row) if tables.derived else {}
    digests = Counter(row["image_id"] for row in stacks if row["image_id"])
    for row in stacks:
        if digests[row["image_id"]] > 1:
            row["flags"] = sorted([*row["flags"], REPEATED_IMAGES])
        counts.stacks[row["status"]] += 1
        counts.flags.update(row["flags"])
    write_table(run.path / STACKS_FILE, table := pa.Table.from_pylist(stacks, tables.stacks))
    _write_exams(run, tables, distinct := list({row["exam_id"]: row for row in exams.values()}.values()), table)
    for (status, reason), count in sources.write(run).items():
        counts.files[status] += count
        if reason:
            counts.reasons[status][reason] += count
    tally.save(run.path)
    return counts, exam_notes(distinct, stacks)


def _under_corrections(
    run: RunFolder, tables: Tables, manifest: Manifest, decisions: Mapping[str, Sequence[Decision]]
) -> Iterator[tuple[StackRef, Record]]:
    """The run's records, with the measures of people's masks where there are any. Those masks are stored too."""
    if not tables.corrections:
        yield from run.records(manifest)
        return
    images, kept = SourceImages(run, tables.corrections.section, manifest=manifest), set[str]()
    corrector = Corrector(run.path, tables.corrections, images)
    for ref, record in run.records(manifest):
        own = decisions.get(record.stack_id) if record.slices else None
        if own and (corrected := corrector.corrected(_stack_row(ref, record), own, record)):
            corrector.store(record.stack_id, corrected)
            kept.add(record.stack_id)
            record = replace(record, columns=corrected.columns, slices=corrected.slices, further=corrected.further)
        yield ref, record
    corrector.keep_only(kept)


def _write_exams(run: RunFolder, tables: Tables, exams: list[Row], stacks: pa.Table) -> None:
    exams = [exam | {"reason": exam["reason"] or tables.no_stack} for exam in exams]
    write_table(run.private / IDENTIFIERS_FILE, exams, schemas.IDENTIFIERS)
    write_table(
        run.path / EXAMS_FILE, tables.exams(run.path, exams, stacks) if tables.exams else exam_table(exams, stacks)
    )


def _stack_row(ref: StackRef, record: Record) -> Row:
    return {
        "stack_id": record.stack_id,
        "status": record.status,
        "reason": record.reason,
        "format": ref.format,
        "flags": list(ref.flags),
        "image_id": record.digest,
        **ref.facts,
        **record.columns,
    }
