"""A lock for a folder on S3, which has no locks.

Each command that wants the folder keeps rewriting a lease object, as a heartbeat, and watches the other commands'
leases. A command writes its lease before it lists the others, and S3 lists every finished write, so of two commands at
least one sees the other. No clocks are compared.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.storage.s3 import LOST_FOLDERS, S3Path

_SECONDS_BETWEEN_BEATS = 2.0
_BEATS_UNTIL_DEAD = 10


@contextmanager
def lease(folder: S3Path) -> Iterator[bool]:
    """Try to take the lease on the parent of `folder`, which holds the lease objects, and yield whether that worked.

    A lease whose holder has missed enough heartbeats is taken over.
    """
    our_lease, released = folder / secrets.token_hex(8), threading.Event()
    our_lease.write_bytes(b"")
    heartbeat = threading.Thread(target=_beat, args=(our_lease, released), daemon=True)
    heartbeat.start()
    try:
        others = [other for other in folder.iterdir() if other != our_lease]
        if free := not _any_beats(others):
            for other in others:
                other.unlink(missing_ok=True)
        yield free
    finally:
        released.set()
        heartbeat.join()
        with suppress(StorageError):
            our_lease.unlink(missing_ok=True)
        LOST_FOLDERS.discard(folder.parent)


def is_leased(folder: S3Path) -> bool:
    return _any_beats(list(folder.iterdir()))


def _beat(our_lease: S3Path, released: threading.Event) -> None:
    """Rewrite our lease until it is `released`, or until another command has deleted it."""
    while not released.wait(_SECONDS_BETWEEN_BEATS):
        with suppress(StorageError):
            if not our_lease.exists():  # We were suspended or cut off for so long that another command took over.
                LOST_FOLDERS.add(our_lease.parent.parent)
                return
            our_lease.write_bytes(secrets.token_hex(8).encode())


def _any_beats(leases: list[S3Path]) -> bool:
    """Watch the leases for as long as a live holder could be silent, and return whether any of them changed."""
    first = _read(leases)
    for _ in range(_BEATS_UNTIL_DEAD if first else 0):
        time.sleep(_SECONDS_BETWEEN_BEATS)
        if any(first[path] != beat for path, beat in _read(list(first)).items()):
            return True
    return False


def _read(leases: list[S3Path]) -> dict[S3Path, bytes]:
    beats = {}
    for path in leases:
        with suppress(FileNotFoundError):
            beats[path] = path.read_bytes()
    return beats
