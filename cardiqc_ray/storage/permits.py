"""A job's permit to write into its output folder, so that a worker which outlives the job can do no harm.

On a disk the permit is a folder. Files are written there and then renamed into their places, which fails once the
permit has been revoked. On S3 it is an object, which writers look for first. A machine that can't see the job's folder
sees no permit.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.storage.atomic import DRAFT
from cardiqc_ray.storage.locations import Location, names_in

_PREFIX = ".cardiqc-job-"


@dataclass(frozen=True)
class Permit:
    place: Location

    def check(self) -> None:
        """Raise `FileNotFoundError` if the permit has been revoked, or can't be seen from this machine."""
        self.place.stat() if isinstance(self.place, Path) else self.place.read_bytes()

    def write(self, path: Location, content: bytes) -> None:
        """Write a file atomically."""
        if not isinstance(path, Path):
            path.write_bytes(content)
            return
        with (draft := self._draft()).open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)

    def remove(self, path: Location) -> None:
        with suppress(FileNotFoundError):
            (path.replace(self._draft()) if isinstance(path, Path) else path).unlink()

    def _draft(self) -> Path:
        assert isinstance(self.place, Path)
        return self.place / f".{secrets.token_hex(8)}{DRAFT}"


@contextmanager
def permit(folder: Location) -> Iterator[Permit]:
    """Issue a permit for the command that has claimed `folder` to hand to its workers, and revoke it afterwards."""
    place = folder.absolute() / f"{_PREFIX}{secrets.token_hex(8)}"
    place.mkdir() if isinstance(place, Path) else place.write_bytes(b"")
    try:
        yield Permit(place)
    finally:
        with suppress(OSError, StorageError):  # The next holder revokes it.
            _revoke(place)


def revoke_permits(folder: Location) -> None:
    """Revoke the permits that killed commands left in `folder`."""
    for name in names_in(folder):
        if name.startswith(_PREFIX):
            _revoke(folder / name)


def _revoke(place: Location) -> None:
    if isinstance(place, Path):
        # Renamed first, since a folder that is still written to can't be removed.
        shutil.rmtree(place.rename(place.with_name(f"{_PREFIX}{secrets.token_hex(8)}")), ignore_errors=True)
    else:
        place.unlink(missing_ok=True)
