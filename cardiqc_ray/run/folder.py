"""A run's folder: its key, its records and masks, and run.json."""

import base64
import hashlib
import hmac
import json
import os
import secrets
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from operator import methodcaller
from pathlib import Path
from typing import Any

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Manifest, StackRef, Status
from cardiqc_ray.core.pipeline import Pipeline, pipeline_name
from cardiqc_ray.core.records import Record, Result
from cardiqc_ray.core.types import Phase, Row
from cardiqc_ray.storage.atomic import json_bytes, write_bytes, write_json
from cardiqc_ray.storage.folders import claim, private_folder
from cardiqc_ray.storage.locations import Location, address_of, locate, names_in
from cardiqc_ray.storage.permits import Permit

FORMAT_VERSION = 1
# What stands for the phase in the name of a whole cine's mask.
ALL_FRAMES = "4d"
# Where a mask goes that is in the way of a new one, and may be somebody's work.
SET_ASIDE = "review/set-aside"
_MIN_KEY_BYTES = 16
_RECORDS_IN_MEMORY = 256
_TABLES = ("stacks", "slices", "exams", "segments", "curves")


def mask_name(stack_id: str, phase: str) -> str:
    return f"masks/{stack_id}_{phase}.nii.gz"


def right_ventricle_of(phase: str) -> str:
    """What stands for the phase in the name of its right ventricle's mask."""
    return f"{phase}_rv"


def sheet_name(stack_id: str) -> str:
    return f"previews/{stack_id}.jpg"


def outlines_name(stack_id: str) -> str:
    return f"previews/{stack_id}.json"


def file_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def set_aside(run: Location, name: str, content: bytes) -> None:
    write_bytes(run / SET_ASIDE / name.replace(".", f"-{file_hash(content)[:8]}.", 1), content)


def read_record(run: Location, stack_id: str) -> Record | None:
    try:
        stored = json.loads((run / _record_name(stack_id)).read_bytes())
        return Record(**stored | {"status": Status(stored["status"])})
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _record_name(stack_id: str) -> str:
    return f"records/{stack_id}.json"


def possible_files(stack_id: str) -> frozenset[str]:
    phases = (name for phase in (*map(str, Phase), ALL_FRAMES) for name in (phase, right_ventricle_of(phase)))
    masks = (mask_name(stack_id, name) for name in phases)
    return frozenset([*masks, sheet_name(stack_id), outlines_name(stack_id), _record_name(stack_id)])


def _files_to_write(result: Result) -> dict[str, bytes]:
    stack_id, preview = result.record.stack_id, result.preview
    files = {mask_name(stack_id, name): content for name, content in result.masks.items()}
    if preview:
        files[sheet_name(stack_id)] = preview.sheet
        files[outlines_name(stack_id)] = json.dumps(asdict(preview.outlines)).encode()
    return {name: content for name, content in files.items() if content}


def _files_of(record: Record) -> set[str]:
    names = {row["phase"] for row in record.slices} | ({ALL_FRAMES} if "curves" in record.further else set())
    names |= {right_ventricle_of(name) for name in names if "rv_voxels" in record.slices[0]}
    masks = {mask_name(record.stack_id, name) for name in names}
    return masks and masks | {sheet_name(record.stack_id), outlines_name(record.stack_id)}


class RunFolder:
    def __init__(self, path: Location, key: bytes, private: Location | None = None) -> None:
        self.path, self._key, self.private = path, key, private or path / "private"
        # A store's latency, not its bandwidth, limits how fast small files come and go.
        self.requests_at_once = 1 if isinstance(path, Path) else 16

    def absolute(self) -> "RunFolder":
        """For a process with another working folder."""
        return RunFolder(self.path.absolute(), self._key, self.private.absolute())

    def pseudonym(self, kind: str, text: str) -> str:
        """Keyed, so that nobody can test a guess of a name or an ID against it.

        It starts with a letter that is no hex digit, or a spreadsheet might read it as a number.
        """
        digest = hmac.digest(self._key, f"{kind}\0{text}".encode(errors="backslashreplace"), "sha256")
        return kind + digest[:8].hex()

    def stack_id(self, ref: StackRef) -> str:
        return self.pseudonym("s", f"{ref.format}\0{ref.name}")

    def subject_id(self, ref: StackRef) -> str:
        return self.pseudonym("p", ref.subject)

    def image_id(self, digest: str) -> str:
        """A plain hash of the pixels would let anyone who holds a scan find it in a shared run."""
        return self.pseudonym("i", digest)

    def signature(self, ref: StackRef, manifest: Manifest) -> str:
        if ref.signature:
            return ref.signature
        stamps = repr([(tuple(source), manifest.stamps[source]) for source in ref.sources])
        return self.pseudonym("v", f"{stamps} revised" if ref.revised else stamps)

    def commit(
        self, result: Result, signature: str, earlier: Collection[str] | None = None, permit: Permit | None = None
    ) -> None:
        """The record goes first and comes back last, so one that exists always describes the masks beside it.

        `earlier` are the stack's files from before this job, if known. A worker writes under the job's `permit`.
        """
        stack_id, record_name = result.record.stack_id, _record_name(result.record.stack_id)
        write, remove = (permit.write, permit.remove) if permit else (write_bytes, methodcaller("unlink", True))
        earlier = possible_files(stack_id) if earlier is None else earlier
        if permit:
            permit.check()
        files, record = _files_to_write(result), json_bytes(asdict(self._as_stored(result, signature)))
        stored = self._read(record_name)
        # A worker that dies after its last write is taken to have done nothing, and its stack comes again.
        if stored is not None and record_name not in earlier:
            return
        stale = set(earlier) - {record_name}
        for name in self._edited_by_hand(stack_id, files, [name for name in stale if name.startswith("masks/")]):
            files.pop(name, None)
            stale.remove(name)
        if stored is not None:
            remove(self.path / record_name)
        with ThreadPoolExecutor(self.requests_at_once) as pool:
            changes = [pool.submit(write, self.path / name, content) for name, content in files.items()]
            for change in changes + [pool.submit(remove, self.path / name) for name in stale - files.keys()]:
                change.result()
        if result.trace:
            write_bytes(self.private / "errors" / f"{stack_id}.txt", result.trace.encode(errors="replace"))
        if permit:
            permit.check()
        write(self.path / record_name, record)

    def _as_stored(self, result: Result, signature: str) -> Record:
        digest = result.record.digest and self.image_id(result.record.digest)
        hashes = {name: file_hash(content) for name, content in result.masks.items()}
        copies = {name: base64.b64encode(own).decode() for name, own in result.masks.items() if ALL_FRAMES not in name}
        return replace(result.record, signature=signature, digest=digest, mask_hashes=hashes, masks=copies)

    def _read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def _edited_by_hand(self, stack_id: str, new: dict[str, bytes], present: list[str]) -> list[str]:
        """Those of a stack's masks that must stay as they are. One that no record can vouch for is set aside."""
        record, edited = read_record(self.path, stack_id) if present else None, []
        known = {mask_name(stack_id, name): own for name, own in record.mask_hashes.items()} if record else {}
        for name in sorted(present):
            if (content := self._read(name)) is None or content == new.get(name):
                continue
            if name not in known:
                set_aside(self.path, name.removeprefix("masks/"), content)
            elif file_hash(content) != known[name]:
                edited.append(name)
        return edited

    def stack_files(self) -> set[str]:
        """Every record, mask and preview that is there."""
        return {
            f"{folder}/{name}" for folder in ("records", "masks", "previews") for name in names_in(self.path / folder)
        }

    def record(self, ref: StackRef, manifest: Manifest) -> Record | None:
        """The outcome for the stack as it now is, or None where it is still to be curated."""
        stack_id = self.stack_id(ref)
        if ref.refusal:
            return Record(stack_id, ref.refusal.status, ref.refusal.reason)
        record = read_record(self.path, stack_id)
        return record if record and record.signature == self.signature(ref, manifest) else None

    def records(self, manifest: Manifest) -> Iterator[tuple[StackRef, Record]]:
        """Every stack by its ID, with its outcome. One that has none yet, or whose masks have gone, is pending."""
        files = self.stack_files()

        def read(ref: StackRef) -> tuple[StackRef, Record]:
            record = self.record(ref, manifest) if ref.refusal or _record_name(self.stack_id(ref)) in files else None
            if record and files >= _files_of(record):
                return ref, record
            return ref, Record(self.stack_id(ref), Status.PENDING, None)

        refs = sorted(manifest.stacks, key=self.stack_id)
        with ThreadPoolExecutor(self.requests_at_once) as pool:
            for start in range(0, len(refs), _RECORDS_IN_MEMORY):
                yield from pool.map(read, refs[start : start + _RECORDS_IN_MEMORY])

    def fingerprint(self, *inputs: object) -> str:
        """Changes with `inputs`, and when a file of results comes or goes."""
        public = ("records", "masks", "previews", "tables", *(f"tables/{name}" for name in _TABLES))
        folders = [*(self.path / name for name in public), self.private / "files", self.private / "exams"]
        return self.pseudonym("f", repr([inputs, list(map(names_in, folders))]))

    def recorded_ids(self) -> set[str]:
        return {name.removesuffix(".json") for name in names_in(self.path / "records") if name.endswith(".json")}

    def knows_input(self, source: Location, manifest: Manifest, reassembled: bool) -> bool | None:
        """Whether the run was made from this archive, even if it has moved. None while the run has no results.

        Stacks that were `reassembled` are still there, though their IDs may not be.
        """
        if not (earlier := self.recorded_ids()):
            return None
        noted = self.private / "input"
        known = [ref for ref in manifest.stacks if self.stack_id(ref) in earlier]
        same_place = noted.exists() and noted.read_bytes() == os.fsencode(address_of(source))
        moved = (self.record(ref, manifest) for ref in known if not ref.refusal)
        return bool(same_place and (known or reassembled)) or any(moved)

    def note_input(self, source: Location) -> None:
        write_bytes(self.private / "input", os.fsencode(address_of(source)))

    def noted_input(self) -> Location:
        """Where INPUT was when the run last scanned it."""
        return locate(os.fsdecode((self.private / "input").read_bytes()))

    def remember_patients(self, table: list[Row]) -> None:
        write_json(self.private / "groups.json", table)

    def remembered_patients(self) -> list[Row]:
        """The rows of the table that --groups gave last. Release 0.2.0 kept only each name's group."""
        path = self.private / "groups.json"
        stored = json.loads(path.read_bytes()) if path.exists() else []
        if isinstance(stored, list):
            return stored
        return [{"line": k, "unread": [], "name": name, "group": stored[name]} for k, name in enumerate(stored, 1)]

    def describe(self, **entries: Any) -> None:
        write_json(self.path / "run.json", description_of(self.path) | {"format_version": FORMAT_VERSION} | entries)

    @contextmanager
    def open_part(self, pipeline: Pipeline) -> Iterator["RunFolder"]:
        """A run of another pipeline inside this one, with the same IDs, held for writing.

        What is private of it lies in this run's private/, so there is still one folder to leave out when sharing.
        """
        part = RunFolder(self.path / pipeline.name, self._key, self.private / pipeline.name)
        with claim_run(part.path):
            check = part.pseudonym("k", "")
            if (earlier := description_of(part.path)) and not (earlier.get("part") and earlier["key_check"] == check):
                raise UsageError(f"{part.path} is a run of its own. Move it away.")
            part.describe(key_check=check, kind=pipeline.name, command=pipeline.command, part=True)
            yield part


def description_of(run: Location) -> dict[str, Any]:
    """The content of run.json, which is empty for a new run."""
    path = run / "run.json"
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}.") from error
    if stored.get("format_version") != FORMAT_VERSION:
        raise UsageError(f"{run} is a run of format {stored.get('format_version')}. Upgrade cardiqc.")
    return stored


def check_run(path: Location) -> dict[str, Any]:
    """The content of run.json, if `path` is a run."""
    if not (description := description_of(path)):
        raise UsageError(f"{path} isn't a run: it has no run.json. Give the folder that was curate's --out.")
    return description


def claim_run(path: Location) -> AbstractContextManager[None]:
    return claim(path, "run", known_by="run.json")


@contextmanager
def open_run(path: Location, key_file: Path | None, pipeline: Pipeline) -> Iterator[RunFolder]:
    """The run, new or old, held for writing. A key that the user supplies is never copied: run.json holds a check."""
    supplied = _read_key(key_file)
    with claim_run(path):
        if (earlier := description_of(path)) and pipeline_name(earlier) != pipeline.name:
            maker = earlier.get("command", f"the {pipeline_name(earlier)} pipeline")
            raise UsageError(f"{path} is a run of {maker}. Choose another folder for --out.")
        if earlier.get("part"):
            raise UsageError(f"{path} is part of the run around it. Run the command that made that one.")
        own = private_folder(path) / "key"
        if supplied is None and not own.exists() and not (path / "run.json").exists():
            write_bytes(own, secrets.token_hex(32).encode())
        run = _keyed(path, supplied)
        run.describe(key_check=run.pseudonym("k", ""), kind=pipeline.name, command=pipeline.command)
        yield run


def read_run(path: Location, key_file: Path | None = None) -> RunFolder:
    """The run with its key, for a command that changes nothing in it. A part has the key of the run around it."""
    return RunFolder(path, _keyed(outermost(path), _read_key(key_file))._key, private_of(path))


def outermost(run: Location) -> Location:
    """The run that this one is a part of, or else itself."""
    return run.resolve().parent if description_of(run).get("part") else run


def private_of(run: Location) -> Location:
    return run / "private" if (whole := outermost(run)) == run else whole / "private" / run.resolve().name


def _keyed(path: Location, supplied: bytes | None) -> RunFolder:
    own = path / "private" / "key"
    run = RunFolder(path, supplied or (own.read_bytes().strip() if own.exists() else b""))
    check = run.pseudonym("k", "")
    if description_of(path).get("key_check", check) != check:
        raise UsageError(
            f"{path} was made with another key, so its IDs would not match. "
            "Pass the same --key-file as before, or restore private/key."
        )
    return run


def _read_key(key_file: Path | None) -> bytes | None:
    try:
        key = key_file.read_bytes().strip() if key_file else None
    except OSError as error:
        raise UsageError(f"--key-file {key_file}: {error.strerror}.") from error
    if key is not None and len(key) < _MIN_KEY_BYTES:
        raise UsageError(f"--key-file must hold at least {_MIN_KEY_BYTES} random characters.")
    return key
