"""private/files and private/members: what became of each file, written without holding them in memory."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress
from operator import not_
from sqlite3 import Cursor
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from cardiqc_ray.archive.assembly import Scan
from cardiqc_ray.core.errors import ReferenceMask
from cardiqc_ray.core.manifest import StackRef, Status
from cardiqc_ray.core.records import Record
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.storage.atomic import replacing
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.tables import schema_of

_ROWS_PER_GROUP = 20_000
# Where a file serves several stacks, as a zip does, its row tells of the one that came furthest: that of the least
# rank. Its outcome is that of its own position in the stack, if there is one, and else the whole stack's, at -1.
_FATES = """
    SELECT {names}, stack_id,
        coalesce(o.status, u.status, f.status) AS fate, iif(u.stack, o.reason, coalesce(u.reason, f.reason)),
        {is_archive}, min(
            CASE coalesce(o.status, u.status, f.status) WHEN 'used' THEN 0 WHEN 'failed' THEN 1 ELSE 2 END << 32
            | coalesce(o.turn, 0)
        )
    FROM sources CROSS JOIN findings AS f ON f.source = id
    LEFT JOIN uses AS u ON u.source = id AND +part IN (SELECT id FROM parts WHERE selection = ?)
    LEFT JOIN outcomes AS o ON o.rowid = (
        SELECT max(rowid) FROM outcomes WHERE stack = u.stack AND position IN (-1, u.position)
    )
    WHERE {wanted} AND fate IS NOT NULL GROUP BY {names} ORDER BY {names}
"""


class FileRow(TypedDict):
    """A row of private/files."""

    path: str
    stack_id: str | None
    status: str
    reason: str | None


class MemberRow(TypedDict):
    """A row of private/members, for a file inside the zip or tar file at `path`."""

    path: str
    member: str
    stack_id: str | None
    status: str
    reason: str | None


class FilesTable:
    """Is told of each stack's record, in order of ID, and then written."""

    def __init__(self, scan: Scan) -> None:
        self._scan, self._run, self._turn = scan, scan.catalog.database.execute, 0
        self._run("DROP TABLE IF EXISTS outcomes")
        self._run(
            "CREATE TEMP TABLE outcomes (stack INT, position INT, turn INT, stack_id TEXT, status TEXT, reason TEXT, "
            "UNIQUE (stack, position))"
        )

    def add(self, ref: StackRef, record: Record) -> None:
        self._turn += 1
        status = Status.USED if record.status in (Status.OK, Status.PENDING) else record.status
        fates = {-1: (record.stack_id if record.is_stack else None, str(status), record.reason)}
        fates |= dict.fromkeys(record.masks_among_sources, (None, str(Status.SKIPPED), str(ReferenceMask())))
        for position, fate in fates.items():
            self._run(
                "INSERT INTO outcomes VALUES (?, ?, ?, ?, ?, ?)", [self._scan.number(ref), position, self._turn, *fate]
            )

    def write(self, run: RunFolder) -> Counter[tuple[str, str | None]]:
        """Gives the count of each status and reason.

        `files` has exactly the files on disk. What lies inside zip files goes to `members`, and counts in their place.
        """
        files = _FATES.format(names="path", is_archive="sum(member != x'')", wanted="1")
        members = _FATES.format(names="path, member", is_archive="0", wanted="member != x''")
        counts = _write(
            run.private / "files/part-0.parquet", schema_of(FileRow), self._run(files, [self._scan.selection])
        )
        rows = self._run(members, [self._scan.selection])
        return counts + _write(run.private / "members/part-0.parquet", schema_of(MemberRow), rows)


def _write(path: Location, schema: pa.Schema, rows: Cursor) -> Counter[tuple[str, str | None]]:
    counts = Counter[tuple[str, str | None]]()
    with replacing(path) as draft, pq.ParquetWriter(draft, schema) as writer:
        while some := rows.fetchmany(_ROWS_PER_GROUP):
            *names, stack_ids, statuses, reasons, archives, _ = zip(*some, strict=True)
            writer.write_table(pa.table([*map(_texts, names), stack_ids, statuses, reasons], schema=schema))
            counts.update(compress(zip(statuses, reasons, strict=True), map(not_, archives)))
    return counts


def _texts(names: Iterable[bytes]) -> list[bytes]:
    """A name that isn't valid UTF-8 can't go into Parquet as it is."""
    return [n if n.isascii() else n.decode(errors="surrogatepass").encode(errors="backslashreplace") for n in names]
