"""`S3Path`, which gives objects on S3 the part of `pathlib.Path`'s interface that cardiqc uses."""

import errno
import functools
import io
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

import pyarrow.fs

from cardiqc_ray.core.errors import StorageError, UsageError
from cardiqc_ray.storage.retries import Answer, RangeReader, with_retries

if TYPE_CHECKING:
    from cardiqc_ray.storage.s3_client import Bucket

# A store's latency, not its bandwidth, limits how fast small files come and go.
REQUESTS_AT_ONCE = 32
# The first request for a file gets this much, which nearly always holds a DICOM header, or a whole compressed image.
HEAD_BYTES = 2**18
_BLOCK_BYTES = 2**21
# The members of a zip file are read in any order, so its blocks are cached.
_BLOCKS_KEPT = 32
_TRANSIENT_ERRORS = re.compile(r"NETWORK|SLOW_DOWN|UNAVAILABLE|INTERNAL|THROTTLING|TIMEOUT|status (5\d\d|429)")
_CONNECTING = threading.Lock()
# Folders whose lease this process has lost. It writes nothing more to them.
LOST_FOLDERS: set["S3Path"] = set()


@functools.cache
def _filesystem(bucket: str, options: str) -> pyarrow.fs.S3FileSystem:
    # The AWS library asks the cloud's metadata address for a region and a role, even when it has been given both.
    if "endpoint_override" in options or "AWS_ACCESS_KEY_ID" in os.environ:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    # A small object is then written in one request, not three.
    return pyarrow.fs.FileSystem.from_uri(f"s3://{bucket}?{options}&allow_delayed_open=true".replace("?&", "?"))[0]


@functools.cache
def _bucket(name: str, options: str) -> "Bucket":
    from cardiqc_ray.storage.s3_client import Bucket  # Its libraries take a quarter of a second to import.

    return Bucket(name, _filesystem(name, options).region, dict(parse_qsl(options)), REQUESTS_AT_ONCE)


@dataclass(frozen=True)
class S3Path:
    """An object or a folder on S3.

    `key` starts with the bucket. `options` are pyarrow's, written as a URL's query, and never hold credentials.
    """

    key: str
    options: str = ""

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        key, _, query = url[len("s3://") :].partition("?")
        if not re.fullmatch(r"[\w.-]+(/[^/]+)*/*", key):
            raise UsageError("Write an S3 address as s3://BUCKET/FOLDER, and keep credentials in the environment.")
        options = dict(parse_qsl(query))
        # pyarrow ignores the variables by which every other tool is pointed at a hospital's own server.
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            options.setdefault("endpoint_override", endpoint)
        return cls(key.rstrip("/"), urlencode(options))

    def __str__(self) -> str:
        return f"s3://{self.key}"

    @property
    def url(self) -> str:
        """The full address, with the options that name its server."""
        return f"{self}?{self.options}"

    def __truediv__(self, name: str) -> "S3Path":
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "S3Path":
        return replace(self, key=self.key.rpartition("/")[0] or self.key)

    @property
    def filesystem(self) -> pyarrow.fs.S3FileSystem:
        return _filesystem(self.key.partition("/")[0], self.options)

    def absolute(self) -> "S3Path":
        return self

    resolve = absolute

    def info(self) -> pyarrow.fs.FileInfo:
        return self._call_pyarrow(self.filesystem.get_file_info, self.key)

    def exists(self) -> bool:
        return self.info().type != pyarrow.fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.info().type == pyarrow.fs.FileType.Directory

    def is_file(self) -> bool:
        return self.info().is_file

    def iterdir(self) -> Iterator["S3Path"]:
        entries = self._call_pyarrow(
            self.filesystem.get_file_info, pyarrow.fs.FileSelector(self.key, allow_not_found=True)
        )
        return (self / entry.base_name for entry in entries)

    def objects(self, per_page: int | None = None) -> Iterator[tuple[str, int, int]]:
        """Yield each object under this folder as its relative path, its size, and its modification time in ns."""
        prefix = f"{self.key}/".partition("/")[2]
        try:
            for key, size, modified in self._bucket.objects(prefix, per_page):
                if not key.endswith("/"):
                    yield key[len(prefix) :], size, modified
        except OSError as error:
            raise self._refusal(str(error.strerror)) from None

    def read_part(self, count: int | None, start: int = 0) -> tuple[bytes, int]:
        """Return up to `count` bytes (all, for None) and the size of the whole object, from one request."""
        with self._checking_bucket_access():
            return self._bucket.read(self.key.partition("/")[2], count, start)

    def version(self) -> str:
        """Return a text that changes whenever the object does."""
        with self._checking_bucket_access():
            return self._bucket.version(self.key.partition("/")[2])

    def read_bytes(self) -> bytes:
        return self.read_part(None)[0]

    def ranges(self, first: tuple[bytes, int] | None = None) -> RangeReader:
        """Open the object for reading. `first` is the result of `read_part` for its start, if that is at hand."""
        head, size = first or self.read_part(HEAD_BYTES)
        block = functools.lru_cache(_BLOCKS_KEPT)(lambda number: self.read_part(_BLOCK_BYTES, number * _BLOCK_BYTES)[0])

        def read_at(count: int, start: int) -> bytes:
            if start < len(head):
                return head[start : start + count]
            if count > _BLOCK_BYTES:
                return self.read_part(count, start)[0]
            number, within = divmod(start, _BLOCK_BYTES)
            return block(number)[within : within + count]

        return RangeReader(read_at, size)

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(self.ranges())

    def write_bytes(self, content: bytes) -> None:
        self.write_from(io.BytesIO(content))

    def write_from(self, file: IO[bytes]) -> None:
        """Upload a file. This is atomic, because S3 shows an object only once it is whole."""

        def write() -> None:
            file.seek(0)
            with self.filesystem.open_output_stream(self.key, compression=None) as stream:
                shutil.copyfileobj(file, stream, _BLOCK_BYTES)

        self._check_lease_held()
        self._call_pyarrow(write)

    def unlink(self, missing_ok: bool = False) -> None:
        self._check_lease_held()
        with suppress(*[FileNotFoundError] * missing_ok):
            self._call_pyarrow(self.filesystem.delete_file, self.key)

    @property
    def _bucket(self) -> "Bucket":
        with _CONNECTING:
            return _bucket(self.key.partition("/")[0], self.options)

    @contextmanager
    def _checking_bucket_access(self) -> Iterator[None]:
        """Turn a refusal into a `StorageError` if the object's folder can't be listed either.

        Otherwise it stays a `PermissionError`: only this object is archived or denied.
        """
        try:
            yield
        except PermissionError:
            next(self.parent.objects(per_page=1), None)
            raise

    def _check_lease_held(self) -> None:
        if any(self.key.startswith(f"{folder.key}/") for folder in tuple(LOST_FOLDERS)):
            raise StorageError("This command was cut off for so long that another took its folder over. It stops here.")

    def _call_pyarrow(self, call: Callable[..., Answer], *arguments: object) -> Answer:
        """Call pyarrow, with retries. Only an error's code is kept, since its message may name a patient."""

        def once() -> Answer:
            try:
                return call(*arguments)
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
            except (OSError, ValueError) as error:
                found = re.search(r"AWS Error ([A-Z_]+( \(HTTP status \d+\))?)", str(error))
                code = found[1] if found else type(error).__name__
            if _TRANSIENT_ERRORS.search(code):
                raise OSError(errno.EAGAIN, f"the S3 bucket {self.key.partition('/')[0]} gives {code}")
            raise self._refusal(code)

        return with_retries(once)

    def _refusal(self, cause: str) -> StorageError:
        return StorageError(
            f"The S3 bucket {self.key.partition('/')[0]} can't be used: {cause}. "
            "Check the endpoint and the credentials, then run the same command again. Finished work is kept."
        )
