"""The requests that cardiqc makes of an S3 bucket, with retries, and with errors that never name a key."""

import errno
import itertools
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import IO, NamedTuple

import urllib3
from botocore.client import BaseClient
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError, SSLError
from botocore.parsers import ResponseParserError
from urllib3.util.ssl_match_hostname import CertificateError

from cardiqc_ray.core.errors import StorageError, UsageError
from cardiqc_ray.storage.retries import Answer, with_retries

_EPOCH = datetime.fromtimestamp(0, UTC)
# What OpenSSL's versions make of an answer in plain HTTP.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
_KEYS_PER_PAGE = 1000
# A larger file is uploaded in parts. S3 takes up to 10,000 of them.
_PART_BYTES = 2**25
_TRANSIENT_STATUSES = (408, 429, *range(500, 600))


class Entry(NamedTuple):
    """An object in a bucket, or a folder, whose key ends with a slash."""

    key: str
    size: int = 0
    modified_ns: int = 0
    etag: str = ""


class Bucket:
    """A connection to one bucket, which threads may share.

    A missing object raises `FileNotFoundError`, a refusal `PermissionError`, and a server that keeps failing or can't
    be trusted `StorageError`.
    """

    def __init__(self, name: str, client: BaseClient) -> None:
        self._name, self._client = name, client

    def read(self, key: str, count: int | None, start: int) -> tuple[bytes, int]:
        """Return up to `count` bytes of an object (all, for None), and the size of the whole object."""
        span = {} if count is None else {"Range": f"bytes={start}-{start + count - 1}"}

        def get(**request: object) -> tuple[bytes, int]:
            try:
                answer = self._client.get_object(**request)
            except ClientError as error:
                if _status_of(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b"", start
                raise
            content = answer["Body"].read()
            if answer["ResponseMetadata"]["HTTPStatusCode"] == HTTPStatus.PARTIAL_CONTENT:
                return content, int(answer["ContentRange"].rpartition("/")[2])
            return content[start:][:count], len(content)

        return self._ask(get, Key=key, **span)

    def describe(self, key: str) -> Entry:
        """Describe an object, with its time in whole seconds. Some servers answer for a folder too, which isn't one."""
        answer = self._ask(self._client.head_object, Key=key)
        if answer.get("ContentType", "").startswith(("application/x-directory", "httpd/unix-directory")):
            raise FileNotFoundError(errno.ENOENT, "No such object")
        modified = _in_ns(parsedate_to_datetime(answer["LastModified"]))
        return Entry(key, answer["ContentLength"], modified, answer.get("ETag", ""))

    def entries(self, prefix: str, per_page: int | None = None, recursive: bool = True) -> Iterator[Entry]:
        """Yield each object whose key starts with `prefix`. Unless `recursive`, subfolders come as one entry each."""
        query = {"Prefix": prefix, "MaxKeys": per_page or _KEYS_PER_PAGE} | ({} if recursive else {"Delimiter": "/"})
        while True:
            page = self._ask(self._client.list_objects_v2, **query)
            for found in page.get("Contents", []):
                yield Entry(found["Key"], found["Size"], _in_ns(datetime.fromisoformat(found["LastModified"])))
            yield from (Entry(folder["Prefix"]) for folder in page.get("CommonPrefixes", []))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def write(self, key: str, file: IO[bytes]) -> None:
        """Upload a file from its start. S3 shows the object only once it is whole."""
        file.seek(0)
        if len(first := file.read(_PART_BYTES)) < _PART_BYTES:
            self._ask(self._client.put_object, Key=key, Body=first)
            return
        upload = {"Key": key, "UploadId": self._ask(self._client.create_multipart_upload, Key=key)["UploadId"]}
        try:
            parts = []
            for number, content in enumerate(itertools.chain([first], iter(lambda: file.read(_PART_BYTES), b"")), 1):
                sent = self._ask(self._client.upload_part, PartNumber=number, Body=content, **upload)
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            self._ask(self._client.complete_multipart_upload, MultipartUpload={"Parts": parts}, **upload)
        except BaseException:
            with suppress(BotoCoreError, ClientError):  # Or the store would keep the parts, out of sight.
                self._client.abort_multipart_upload(Bucket=self._name, **upload)
            raise

    def delete(self, key: str) -> None:
        """Delete an object, if it is there."""
        with suppress(FileNotFoundError):
            self._ask(self._client.delete_object, Key=key)

    def _ask(self, request: Callable[..., Answer], **parameters: object) -> Answer:
        """Make a request, with retries. Only an error's code is kept, since its message may name a patient."""

        def once() -> Answer:
            try:
                return request(Bucket=self._name, **parameters)
            except ClientError as error:
                raise self._error_of_answer(error) from None
            except ParamValidationError:
                raise UsageError(f"s3://{self._name} is no bucket's name, or lacks the name of a file.") from None
            except (BotoCoreError, ResponseParserError, urllib3.exceptions.HTTPError) as error:
                raise self._error_of_connection(error) from None

        return with_retries(once)

    def _error_of_answer(self, error: ClientError) -> OSError:
        status, code = _status_of(error), error.response.get("Error", {}).get("Code") or ""
        # The answer to a HEAD request has no body, so its code is its status again.
        answer = f"{status} {code}" if code.isalpha() else str(status)
        if status in _TRANSIENT_STATUSES or code == "RequestTimeout":
            return OSError(errno.EAGAIN, f"the S3 bucket {self._name} answers {answer}")
        if status == HTTPStatus.NOT_FOUND:
            return FileNotFoundError(errno.ENOENT, "No such bucket" if code == "NoSuchBucket" else "No such object")
        return PermissionError(errno.EACCES, f"the store refuses (HTTP status {answer})")

    def _error_of_connection(self, error: Exception) -> OSError | StorageError:
        # botocore wraps urllib3's error, which wraps that of the ssl module.
        cause = error.kwargs["error"].args[0] if isinstance(error, SSLError) else None
        if isinstance(cause, ssl.SSLCertVerificationError | CertificateError):
            return StorageError(
                f"The certificate of the S3 server {self._client.meta.endpoint_url} isn't trusted: "
                f"{getattr(cause, 'verify_message', cause)}. If your own authority signed it, set AWS_CA_BUNDLE to "
                "that authority's PEM file, at the same path on every node."
            )
        if getattr(cause, "reason", None) in _NOT_TLS:
            return StorageError(
                f"The S3 server {self._client.meta.endpoint_url} doesn't answer in HTTPS. "
                "If it uses plain HTTP, start its address with http://, or add scheme=http to the URL."
            )
        return OSError(errno.EAGAIN, f"the S3 bucket {self._name} gives {type(error).__name__}")


def _status_of(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def _in_ns(time: datetime) -> int:
    """Return a time in ns, cut to whole ms, since that is how stored runs recognise their input."""
    return (time - _EPOCH) // timedelta(milliseconds=1) * 10**6
