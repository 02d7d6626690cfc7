"""A lock for S3, which has none: each contender keeps rewriting an object of its own, and looks at the others'.

A contender writes before it lists, and S3 lists every finished write, so of two at least one sees the other.
No clocks are compared.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cardiqc_ray.core.errors import StorageError
from cardiqc_ray.storage.s3 import FORFEITED, S3Path

_SECONDS_BETWEEN_BEATS = 2.0
_BEATS_UNTIL_DEAD = 10


@contextmanager
def lease(folder: S3Path) -> Iterator[bool]:
    """Whether the lease on `folder`'s parent is ours. A dead holder's is taken over, after enough missed beats."""
    own, released = folder / secrets.token_hex(8), threading.Event()
    own.write_bytes(b"")
    heart = threading.Thread(target=_beat, args=(own, released), daemon=True)
    heart.start()
    try:
        others = [other for other in folder.iterdir() if other != own]
        if free := not _any_beats(others):
            for other in others:
                other.unlink(missing_ok=True)
        yield free
    finally:
        released.set()
        heart.join()
        with suppress(StorageError):
            own.unlink(missing_ok=True)
        FORFEITED.discard(folder.parent)


def is_leased(folder: S3Path) -> bool:
    return _any_beats(list(folder.iterdir()))


def _beat(own: S3Path, released: threading.Event) -> None:
    while not released.wait(_SECONDS_BETWEEN_BEATS):
        with suppress(StorageError):
            if not own.exists():  # We were suspended or cut off for so long that another command took over.
                FORFEITED.add(own.parent.parent)
                return
            own.write_bytes(secrets.token_hex(8).encode())


def _any_beats(leases: list[S3Path]) -> bool:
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
