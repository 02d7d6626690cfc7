"""Telling a failing disk, mount or server from a bad file. The first is retried, and then stops the job."""

import errno
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from cardiqc_ray.core.errors import StorageError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
RETRY_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
# A library's complaint about a file's content has the errno None.
_FILE_ERRNOS = (
    *(None, errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ),
)


def is_file_error(error: OSError) -> bool:
    """Return whether the error is the fault of one file, so that trying again would not help."""
    return error.errno in _FILE_ERRNOS


def outage_error(error: OSError) -> StorageError:
    """Make the error that stops a job when its storage keeps failing. It omits the path, which may name a patient."""
    return StorageError(
        f"The storage keeps failing: {error.strerror}. Check its mount or server, then run the same command again. "
        "Finished work is kept."
    )


def with_retries(call: Callable[Arguments, Answer], *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
    """Call a function, and retry it while the storage fails. After `RETRY_SECONDS`, raise `StorageError`."""
    deadline, pause = time.monotonic() + RETRY_SECONDS, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return call(*arguments, **keywords)
        except OSError as error:
            if is_file_error(error):
                raise
            if time.monotonic() > deadline:
                raise outage_error(error) from None
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class RangeReader(io.RawIOBase):
    """A read-only file whose bytes come from `read_at(count, start)`. It remembers the error of a failed read."""

    name = ""  # pydicom takes every buffered reader to have one.

    def __init__(
        self, read_at: Callable[[int, int], bytes], size: int, close: Callable[[], None] | None = None
    ) -> None:
        self.size, self._read_at, self._close, self._position = size, read_at, close, 0
        self._error: Exception | None = None

    @contextmanager
    def raising_read_errors(self) -> Iterator[None]:
        """Raise the error of any read that fails in the block, which a parser may hide or take for a damaged file."""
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

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        content = self._take(len(view))
        view[: len(content)] = content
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
