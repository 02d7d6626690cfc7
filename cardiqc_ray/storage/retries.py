"""Errors of a disk, a mount or a server, told from those of a file: they are waited out, or they stop the job."""

import errno
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cardiqc_ray.core.errors import StorageError

Answer = TypeVar("Answer")
SECONDS_OF_PATIENCE = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# None is for a library's complaint about the content.
_OF_THE_FILE = (
    *(None, errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ),
)


def is_of_the_file(error: OSError) -> bool:
    return error.errno in _OF_THE_FILE


def outage(error: OSError) -> StorageError:
    """Without the error's path, which may name a patient."""
    return StorageError(
        f"The storage keeps failing: {error.strerror}. Check its mount or server, then run the same command again. "
        "Finished work is kept."
    )


def patiently(call: Callable[..., Answer], *arguments: Any) -> Answer:
    """Calls again while it raises an `OSError` that is no fault of the file, and in the end raises `StorageError`."""
    deadline, pause = time.monotonic() + SECONDS_OF_PATIENCE, _FIRST_PAUSE
    while True:
        try:
            return call(*arguments)
        except OSError as error:
            if is_of_the_file(error):
                raise
            if time.monotonic() > deadline:
                raise outage(error) from None
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class Ranges(io.RawIOBase):
    """A file that is read by `read_at(count, start)`, and remembers if that failed."""

    name = ""  # pydicom takes every buffered reader to have one.

    def __init__(
        self, read_at: Callable[[int, int], bytes], size: int, close: Callable[[], None] | None = None
    ) -> None:
        self.size, self._read_at, self._close, self._position = size, read_at, close, 0
        self._error: Exception | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Raises a failed read's own error, which a parser may have hidden, or taken for damage to the file."""
        self._error = None
        try:
            yield
        except Exception:
            if not self._error:
                raise
        if self._error:
            raise self._error from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self.size), b""))

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        if self._close and not self.closed:
            self._close()
        super().close()

    def _take(self, count: int) -> bytes:
        if self._error:
            raise self._error
        count = min(count, self.size - self._position)
        try:
            content = self._read_at(count, self._position) if count > 0 else b""
        except (OSError, StorageError) as error:
            self._error = error
            raise
        self._position += len(content)
        return content
