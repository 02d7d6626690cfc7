"""What is known of each file under INPUT, in SQLite: a header is read once, and no list of files is held in memory.

A command works on a copy that has no name, and `save` replaces the stored one whole. It is only a cache, so one
that is damaged, or was made of another place or by other code, is started again.
"""

import functools
import hashlib
import itertools
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import cardiqc_ray
from cardiqc_ray.archive.dicom.header import DicomImage, Series
from cardiqc_ray.archive.encoding import from_json, image_from_json, image_json, series_from_json, to_json
from cardiqc_ray.archive.inventory import Findings, bears_on_folder, own_fate
from cardiqc_ray.archive.survey import UNEXPECTED, Archive, Finding, Picture
from cardiqc_ray.archive.volumes import acdc
from cardiqc_ray.archive.volumes.itk_formats import format_of
from cardiqc_ray.archive.volumes.nifti import NiftiHeader
from cardiqc_ray.archive.volumes.sidecars import Sidecar
from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.manifest import Failure, Source, Status
from cardiqc_ray.storage.atomic import DRAFT, replacing
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import UNREADABLE
from cardiqc_ray.storage.walk import Listed

# In private/, since headers name patients.
FILE = "headers.sqlite"
_KINDS: dict[str, type[Any]] = {kind.__name__: kind for kind in (Failure, NiftiHeader, acdc.Info, Picture, Sidecar)}
_LIBRARIES = ("pydicom", "nibabel", "pillow", "simpleitk")
_BLOCK = 2**22
_PRAGMAS = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;"
# A database, and its file.
_Opened = tuple[sqlite3.Connection, IO[bytes]]
# `mark` changes with the file, and a member has that of its zip file. A source without a stamp can't be opened.
# One with a finding has been examined: `status` and `reason` are its fate unless a stack or an exam gives it another.
# The last four tables are those of `assembly`. A use puts a source into a stack, or says why it is left out.
_SCHEMA = """
    CREATE TABLE notes (rules TEXT, listing TEXT);
    CREATE TABLE sources (
        id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, member BLOB, mark TEXT, stamp TEXT, UNIQUE (path, member));
    CREATE TABLE findings (source INTEGER PRIMARY KEY, status TEXT, reason TEXT, doubtful INT, kind TEXT, content TEXT);
    CREATE TABLE exams (id INTEGER PRIMARY KEY, spelling TEXT UNIQUE);
    CREATE TABLE series (id INTEGER PRIMARY KEY, content TEXT UNIQUE);
    CREATE TABLE images (id INTEGER PRIMARY KEY AUTOINCREMENT, source INT, exam INT, series INT, content TEXT);
    CREATE INDEX images_by_exam ON images (exam);
    CREATE TABLE parts (id INTEGER PRIMARY KEY AUTOINCREMENT, selection TEXT, state TEXT);
    CREATE TABLE visits (part INT, spelling TEXT, content TEXT);
    CREATE TABLE stacks (id INTEGER PRIMARY KEY, part INT, summary TEXT, packed BLOB);
    CREATE TABLE uses (source INT, part INT, stack INT, position INT, status TEXT, reason TEXT);
    CREATE INDEX uses_by_source ON uses (source);
"""


def to_blob(name: str) -> bytes:
    """A name may not be valid UTF-8. These bytes sort as the names do."""
    return name.encode(errors="surrogatepass")


def source_of(path: bytes, member: bytes) -> Source:
    return Source(path.decode(errors="surrogatepass"), member.decode(errors="surrogatepass"))


class Catalog:
    def __init__(self, database: sqlite3.Connection, file: IO[bytes], stored: Location | None) -> None:
        self.database, self._file, self._stored, self._has_lost_files = database, file, stored, False
        self._numbers = functools.lru_cache(4096)(self._number_series)

    @property
    def listing(self) -> str:
        """Changes whenever a file has come, gone or changed."""
        return str(self.database.execute("SELECT listing FROM notes").fetchone()[0])

    def take_listing(self, files: Iterable[Listed]) -> None:
        """Forgets all about the files that have gone or changed."""

        def row(path: str, stamp: str | Failure, touched: int) -> tuple[Any, ...]:
            if isinstance(stamp, Failure):
                return to_blob(path), stamp.reason, None, str(stamp.status)
            return to_blob(path), f"{stamp}:{touched}", stamp, None

        run = self.database.execute
        run("CREATE TEMP TABLE listed (path BLOB PRIMARY KEY, mark TEXT, stamp TEXT, status TEXT) WITHOUT ROWID")
        self.database.executemany("INSERT OR REPLACE INTO listed VALUES (?, ?, ?, ?)", itertools.starmap(row, files))
        gone = run("DELETE FROM sources AS s WHERE mark IS NOT (SELECT mark FROM listed WHERE path = s.path)").rowcount
        new = run(
            "INSERT INTO sources SELECT NULL, path, x'', mark, stamp FROM listed AS l "
            "WHERE NOT EXISTS (SELECT 1 FROM sources WHERE path = l.path)"
        ).rowcount
        run(
            "INSERT OR IGNORE INTO findings (source, status, reason) "
            "SELECT id, status, l.mark FROM listed AS l CROSS JOIN sources USING (path) WHERE l.stamp IS NULL"
        )
        run("DROP TABLE listed")
        if gone:
            self._has_lost_files = True
            run("DELETE FROM findings WHERE source NOT IN (SELECT id FROM sources)")
            run("DELETE FROM images WHERE source NOT IN (SELECT id FROM sources)")
            run("DELETE FROM series WHERE id NOT IN (SELECT series FROM images)")
            run("DELETE FROM exams WHERE id NOT IN (SELECT exam FROM images)")
        if gone or new:
            run("UPDATE notes SET listing = ?", [secrets.token_hex(16)])

    def forget_doubtful(self, failed_too: bool) -> None:
        """Findings that may come out otherwise though their file is the same."""
        self.database.execute(
            "DELETE FROM findings WHERE doubtful OR (? AND doubtful IS NOT NULL AND status = 'failed')", [failed_too]
        )

    def count_unexamined(self) -> int:
        query = "SELECT (SELECT count(*) FROM sources) - (SELECT count(*) FROM findings)"
        return int(self.database.execute(query).fetchone()[0])

    def unexamined(self, at_once: int = 1000) -> Iterator[Source]:
        """Those that are there now. Findings may be noted meanwhile."""
        last, (end,) = 0, self.database.execute("SELECT max(id) FROM sources").fetchone()
        query = (
            "SELECT id, path, member FROM sources WHERE id > ? AND id <= ? "
            "AND id NOT IN (SELECT source FROM findings) ORDER BY id LIMIT ?"
        )
        while rows := self.database.execute(query, [last, end, at_once]).fetchall():
            last = rows[-1][0]
            yield from (source_of(path, member) for _, path, member in rows)

    def sample(self, count: int) -> list[Source]:
        """Files from all through INPUT."""
        query = "SELECT path, member FROM sources WHERE stamp IS NOT NULL AND member = x'' ORDER BY random() LIMIT ?"
        return list(itertools.starmap(source_of, self.database.execute(query, [count])))

    def locate(self, source: Source) -> tuple[int, str]:
        """Its number and its stamp."""
        query = "SELECT id, stamp FROM sources WHERE path = ? AND member = ?"
        found: tuple[int, str] | None = self.database.execute(query, list(map(to_blob, source))).fetchone()
        return found or (0, "")

    def note(self, findings: Mapping[Source, Finding], doubtful: bool = False) -> None:
        """A zip file's members become sources, still to be examined."""
        examined, images = list[tuple[Any, ...]](), list[tuple[Any, ...]]()
        for source, finding in findings.items():
            number, fate = self.locate(source)[0], own_fate(finding)
            if isinstance(finding, list):
                images += [(number, *self._numbers(image.series), image_json(image)) for image in finding]
            elif isinstance(finding, Archive):
                self.database.executemany(
                    "INSERT INTO sources SELECT NULL, path, ?, mark, ? FROM sources WHERE id = ?",
                    [(to_blob(one.member), stamp, number) for one, stamp in finding.members.items() if one.member],
                )
            kept = (type(finding).__name__, to_json(finding)) if bears_on_folder(source, finding) else (None, None)
            status, reason = (str(fate.status), fate.reason) if fate else (None, None)
            examined.append((number, status, reason, doubtful or _is_doubtful(source, finding), *kept))
        self.database.executemany("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?)", examined)
        self.database.executemany("INSERT INTO images VALUES (NULL, ?, ?, ?, ?)", images)

    def images(self, exams: Iterable[int]) -> tuple[list[DicomImage], dict[Source, tuple[int, str]]]:
        """Of these spellings of exams, in order of source, and what `locate` gives of each source."""
        rows = self.database.execute(
            "SELECT path, member, source, stamp, series.content, images.content FROM images "
            "JOIN sources ON sources.id = source JOIN series ON series.id = series "
            "WHERE exam IN (SELECT value FROM json_each(?)) ORDER BY path, member, images.id",
            [to_json(list(exams))],
        )
        images, located, series_of = [], {}, functools.cache(series_from_json)
        for path, member, number, stamp, series, content in rows:
            located[source := source_of(path, member)] = number, stamp
            images.append(image_from_json(content, source, series_of(series)))
        return images, located

    def dicom_sources(self) -> Iterator[Source]:
        query = "SELECT path, member FROM images JOIN sources ON sources.id = source"
        return itertools.starmap(source_of, self.database.execute(query))

    def other_findings(self) -> Findings:
        """Those that bear on the stacks of their folders."""
        query = "SELECT path, member, kind, content FROM findings CROSS JOIN sources ON id = source WHERE kind NOT NULL"
        rows = self.database.execute(query)
        return {source_of(path, member): from_json(_KINDS[kind], content) for path, member, kind, content in rows}

    def stamps(self) -> Iterator[tuple[Source, str]]:
        rows = self.database.execute("SELECT path, member, stamp FROM sources WHERE stamp IS NOT NULL")
        return ((source_of(path, member), stamp) for path, member, stamp in rows)

    def save(self) -> None:
        """Rebuilt if files have gone, so that nothing of them lingers in it."""
        if self._stored:
            self.database.commit()
            if self._has_lost_files:
                self.database.execute("VACUUM")
            self._file.seek(0)
            with replacing(self._stored) as draft:
                shutil.copyfileobj(self._file, draft, _BLOCK)

    def _number_series(self, series: Series) -> tuple[int, int]:
        """Its exam's number and its own."""
        return self._number("exams", "spelling", to_json(series.exam)), self._number(
            "series", "content", to_json(series)
        )

    def _number(self, table: str, column: str, text: str) -> int:
        self.database.execute(f"INSERT OR IGNORE INTO {table} VALUES (NULL, ?)", [text])
        return int(self.database.execute(f"SELECT id FROM {table} WHERE {column} = ?", [text]).fetchone()[0])


def _is_doubtful(source: Source, finding: Finding) -> bool:
    """Whether it depends on the moment, or on a second file that holds the voxels."""
    if isinstance(finding, Failure) and finding.status == Status.FAILED:
        return finding.reason.startswith((UNREADABLE, UNEXPECTED)) or bool(format_of(source.name))
    return isinstance(finding, NiftiHeader) and bool(finding.data)


@contextmanager
def open_catalog(private: Location | None, owner: str = "") -> Iterator[Catalog]:
    """The one stored in `private`, if it has the same `owner`. Without a folder, one that is never stored."""
    stored, rules = private and private / FILE, hashlib.sha256(to_blob(owner) + _code()).hexdigest()
    try:
        with ExitStack() as held:
            yield Catalog(*(_stored_copy(held, stored, rules) or _new(held, private, rules)), stored)
    except sqlite3.OperationalError as error:
        raise CardiqcError(
            f"The scan's notes can't be written: {error}. Make room in RUN and in the temporary folder, "
            "and run the same command again. Finished work is kept."
        ) from error


def _stored_copy(held: ExitStack, stored: Location | None, rules: str) -> _Opened | None:
    if not (stored and stored.exists()):
        return None
    database, file = _connect(held, stored.parent)
    with stored.open("rb") as content:
        shutil.copyfileobj(content, file, _BLOCK)
    with suppress(sqlite3.DatabaseError):
        database.executescript(_PRAGMAS)
        ours = database.execute("SELECT rules FROM notes").fetchall() == [(rules,)]
        if ours and database.execute("PRAGMA quick_check").fetchall() == [("ok",)]:
            return database, file
    held.close()
    return None


def _new(held: ExitStack, private: Location | None, rules: str) -> _Opened:
    database, file = _connect(held, private)
    database.executescript(_PRAGMAS + _SCHEMA)
    database.execute("INSERT INTO notes VALUES (?, ?)", [rules, secrets.token_hex(16)])
    return database, file


def _connect(held: ExitStack, private: Location | None) -> _Opened:
    """To an empty file that loses its name at once, so that a killed command leaves nothing."""
    folder = private if isinstance(private, Path) else None
    with tempfile.NamedTemporaryFile(prefix=".", suffix=DRAFT, dir=folder) as named:
        path = Path(named.name).absolute()
        file = held.enter_context(path.open("r+b", buffering=0))
        # Nobody else has the file, and locks are slow or missing on a shared mount.
        return held.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?nolock=1", uri=True))), file


@functools.cache
def _code() -> bytes:
    """Stands for all that decides what a scan finds."""
    package = Path(cardiqc_ray.__file__).parent
    files = sorted(file for layer in ("core", "storage", "archive") for file in (package / layer).rglob("*.py"))
    versions = [cardiqc_ray.__version__, *map(version, _LIBRARIES)]
    return hashlib.sha256(b"".join([*map(Path.read_bytes, files), repr(versions).encode()])).digest()
