"""Claiming an output folder, so that no command overwrites other people's files or another command's work."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.storage.atomic import remove_drafts
from cardiqc_ray.storage.lease import is_leased, lease
from cardiqc_ray.storage.locations import Location, names_in
from cardiqc_ray.storage.permits import revoke_permits
from cardiqc_ray.storage.s3 import S3Path

_LEASES = ".cardiqc-leases"


def marker(folder: Location, kind: str) -> Location:
    """Return the hidden file that marks `folder` as output of this `kind`, such as "run" or "export"."""
    return folder / f".cardiqc-{kind}"


@contextmanager
def claim(folder: Location, kind: str, known_by: str | None = None) -> Iterator[None]:
    """Lock `folder` for output of this `kind`. It must be new, empty, or an earlier output of the same kind.

    A copied folder may have lost its hidden marker, so a file named `known_by` beside private/ or tables/ also counts
    as one. The lock ends with its process, so a dead run never blocks the next.
    """
    mark = marker(folder, kind)
    try:
        if isinstance(folder, Path):
            folder.mkdir(parents=True, exist_ok=True)
        names = set(names_in(folder)) - {".DS_Store"}
        copied = known_by in names and names & {"private", "tables"}
        if folder.is_file() or not (mark.name in names or copied or not names):
            raise UsageError(f"{folder} holds other files. Choose a new or empty folder for --out.")
        if mark.name not in names:
            mark.write_bytes(b"")
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}.") from error
    with lease(mark.parent / _LEASES) if isinstance(mark, S3Path) else _lock(mark) as held:
        if not held:
            raise UsageError(f"Another cardiqc command is writing to {folder}. Wait for it to end, or stop it.")
        revoke_permits(folder)
        if isinstance(folder, Path):
            remove_drafts(folder)
        yield


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    """Try to lock a file, and yield whether that worked.

    It tries several times, because `is_claimed` takes the lock for a moment to test it.
    """
    with path.open("a") as file:
        held = False
        for _ in range(5):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
                break
            time.sleep(0.05)
        yield held


def is_claimed(folder: Location, kind: str) -> bool:
    """Return whether a running command has claimed `folder` for output of this `kind`."""
    mark = marker(folder, kind)
    if isinstance(mark, S3Path):
        return is_leased(mark.parent / _LEASES)
    try:
        with mark.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def private_folder(folder: Location) -> Location:
    """Return the one folder of an output that may hold paths and identifiers. On a disk, only its owner may open it."""
    if isinstance(folder, Path):
        (folder / "private").mkdir(mode=0o700, exist_ok=True)
    return folder / "private"
