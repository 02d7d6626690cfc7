"""Output folders: never someone else's, and never written by two commands at once."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardiqc_ray.core.errors import UsageError


@contextmanager
def claim(folder: Path, kind: str, known_by: str | None = None) -> Iterator[None]:
    """Hold `folder` for output of this `kind`. It must be new, empty, or an earlier output of the kind.

    A copy may have lost the hidden lock file, so the file `known_by` also marks an earlier output.
    The system drops the lock when its holder dies, so a dead run never blocks the next.
    """
    lock = folder / f".cardiqc-{kind}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ours = lock.exists() or (known_by and (folder / known_by).is_file() and (folder / "private").is_dir())
        if not ours and any(entry.name != ".DS_Store" for entry in folder.iterdir()):
            raise UsageError(f"{folder} holds other files. Choose a new or empty folder for --out.")
        held = lock.open("a")
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}.") from error
    with held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another cardiqc command is writing to {folder}. Wait for it to end.") from None
        yield


def private_folder(folder: Path) -> Path:
    """The one place in an output for paths and identifiers, closed to other users."""
    (folder / "private").mkdir(mode=0o700, exist_ok=True)
    return folder / "private"
