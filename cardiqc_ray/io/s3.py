"""Objects on S3, behind the part of `pathlib.Path` that cardiqc uses."""

import errno
import functools
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pyarrow.fs

from cardiqc_ray.core.errors import StorageError, UsageError

# A DICOM header nearly always arrives in one request of this size.
_BYTES_PER_REQUEST = 2**17
# Folders whose lease this process has lost. It writes nothing more to them.
FORFEITED: set["S3Path"] = set()


@functools.cache
def _filesystem(bucket: str, options: str) -> Any:
    # The AWS library asks the cloud's metadata address for a region and a role, even when it has been given both.
    if "endpoint_override" in options or "AWS_ACCESS_KEY_ID" in os.environ:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    return pyarrow.fs.FileSystem.from_uri(f"s3://{bucket}?{options}")[0]


@dataclass(frozen=True)
class S3Path:
    """`key` starts with the bucket. `options` are pyarrow's, as a URL's query; they never hold credentials."""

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
        """With the server that it lies on."""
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
    def filesystem(self) -> Any:
        return _filesystem(self.key.partition("/")[0], self.options)

    def absolute(self) -> "S3Path":
        return self

    resolve = absolute

    def info(self) -> Any:
        with self._reached():
            return self.filesystem.get_file_info(self.key)

    def exists(self) -> bool:
        return self.info().type != pyarrow.fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.info().type == pyarrow.fs.FileType.Directory

    def is_file(self) -> bool:
        return self.info().is_file

    def listing(self, recursive: bool) -> list[Any]:
        with self._reached():
            return self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.key, True, recursive))

    def iterdir(self) -> Iterator["S3Path"]:
        return (self / entry.base_name for entry in self.listing(recursive=False))

    def open(self, mode: str = "rb") -> io.BufferedReader:
        with self.reading():
            return io.BufferedReader(_Ranges(self, self.filesystem.open_input_file(self.key)), _BYTES_PER_REQUEST)

    def read_bytes(self) -> bytes:
        with self.reading(), self.filesystem.open_input_file(self.key) as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        """S3 shows an object only once it is whole."""
        self._check_ours()
        with self._reached(), self.filesystem.open_output_stream(self.key, compression=None) as stream:
            stream.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        self._check_ours()
        with suppress(*[FileNotFoundError] * missing_ok), self._reached():
            self.filesystem.delete_file(self.key)

    def _check_ours(self) -> None:
        if any(self.key.startswith(f"{folder.key}/") for folder in tuple(FORFEITED)):
            raise StorageError("This command was cut off for so long that another took its folder over. It stops here.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """An object that can't be read, archived or denied, is that object's fault only while the store answers."""
        try:
            with self._reached():
                yield
        except StorageError:
            self.parent.info()
            raise OSError(errno.EIO, "the store won't hand it over") from None

    @contextmanager
    def _reached(self) -> Iterator[None]:
        """pyarrow's messages hold the key, which may name a patient, so only the error's code is kept."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except (OSError, ValueError) as error:
            code = re.search(r"AWS Error ([A-Z_]+( \(HTTP status \d+\))?)", str(error))
            bucket = self.key.partition("/")[0]
            raise StorageError(
                f"The S3 bucket {bucket} can't be used: {code[1] if code else type(error).__name__}. "
                "Check the endpoint and the credentials, then run the same command again. Finished work is kept."
            ) from None


class _Ranges(io.RawIOBase):
    name = ""  # pydicom takes every buffered reader to have one.

    def __init__(self, path: S3Path, file: Any) -> None:
        self._path, self._file, self._position = path, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size())[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def _take(self, count: int) -> bytes:
        count = min(count, self._file.size() - self._position)
        with self._path.reading():
            content = self._file.read_at(count, self._position) if count > 0 else b""
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self._take(self._file.size())

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)
