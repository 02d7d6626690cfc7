"""A small HTTP client that reads and lists an S3 bucket.

pyarrow asks for an object's size before each read, holds a whole listing in memory, and refuses keys with `//`.
botocore's client takes twice the processor time that these requests do, so botocore only finds the credentials and
signs the requests.
"""

import errno
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

import botocore.exceptions
import botocore.session
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from cardiqc_ray.storage.retries import with_retries

_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_EPOCH = datetime.fromtimestamp(0, UTC)
_KEYS_PER_PAGE = 1000
_TRANSIENT_STATUSES = (408, 429, *range(500, 600))


class Bucket:
    """A connection to one bucket, which threads may share. `options` are pyarrow's.

    A refusal raises `PermissionError`, and a server that keeps failing raises `StorageError`. Neither names the key.
    """

    def __init__(self, name: str, region: str, options: Mapping[str, str], connections: int) -> None:
        self._name, self._region, self._session = name, region or "us-east-1", botocore.session.get_session()
        server = options.get("endpoint_override") or self._session.create_client("s3", self._region).meta.endpoint_url
        address = urlsplit(server if "://" in server else f"{options.get('scheme', 'https')}://{server}")
        self._server, self._path = f"{address.scheme}://{address.netloc}", f"{address.path.rstrip('/')}/{name}"
        self._credentials = self._session.get_credentials()
        trust = {"ca_certs": options.get("tls_ca_file_path"), "ca_cert_dir": options.get("tls_ca_dir_path")}
        if options.get("tls_verify_certificates", "").lower() in ("false", "0"):
            trust["cert_reqs"] = "CERT_NONE"
        self._pool = urllib3.connection_from_url(
            self._server, maxsize=connections, timeout=_TIMEOUT, **(trust if address.scheme == "https" else {})
        )

    def read(self, key: str, count: int | None, start: int) -> tuple[bytes, int]:
        """Return up to `count` bytes of an object (all, for None), and the size of the whole object."""
        span = {} if count is None else {"Range": f"bytes={start}-{start + count - 1}"}
        answer = with_retries(self._get, f"/{quote(key)}", span)
        if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b"", start
        if answer.status == HTTPStatus.PARTIAL_CONTENT:
            return answer.data, int(answer.headers["Content-Range"].rpartition("/")[2])
        return answer.data[start:][:count], len(answer.data)

    def version(self, key: str) -> str:
        """Return a text that changes whenever the object does."""
        headers = with_retries(self._get, f"/{quote(key)}", {"Range": "bytes=0-0"}).headers
        return f"{headers.get('ETag')} {headers.get('Last-Modified')}"

    def objects(self, prefix: str, per_page: int | None = None) -> Iterator[tuple[str, int, int]]:
        """Yield each key that starts with `prefix`, with its object's size and modification time in ns."""
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url", "max-keys": per_page or _KEYS_PER_PAGE}
        while True:
            page = ElementTree.fromstring(with_retries(self._get, f"?{urlencode(query, quote_via=quote)}", {}).data)
            encoded = page.findtext("{*}EncodingType") == "url"
            for entry in page.iterfind("{*}Contents"):
                facts = {element.tag.rpartition("}")[2]: element.text or "" for element in entry}
                # Stored runs recognise their input by its time in whole ms, which is what pyarrow gives.
                ms = (datetime.fromisoformat(facts["LastModified"]) - _EPOCH) // timedelta(milliseconds=1)
                yield unquote_plus(facts["Key"]) if encoded else facts["Key"], int(facts["Size"]), ms * 10**6
            if page.findtext("{*}IsTruncated") != "true":
                return
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def _get(self, target: str, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        request = AWSRequest("GET", self._server + self._path + target, headers)
        try:
            if self._credentials:
                S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
            answer = self._pool.urlopen(
                "GET", self._path + target, headers=dict(request.headers), retries=False, decode_content=False
            )
        except (urllib3.exceptions.HTTPError, botocore.exceptions.BotoCoreError) as error:
            raise OSError(errno.EAGAIN, f"the S3 bucket {self._name} gives {type(error).__name__}") from None
        if answer.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            return answer
        code = re.search(rb"<Code>([\w.]+)</Code>", answer.data)
        cause = f"the S3 bucket {self._name} answers {answer.status} {code[1].decode() if code else ''}".strip()
        if answer.status in _TRANSIENT_STATUSES or cause.endswith("RequestTimeout"):
            raise OSError(errno.EAGAIN, cause)
        if answer.status == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(errno.ENOENT, "No such object")
        raise PermissionError(errno.EACCES, f"the store won't hand it over (HTTP status {answer.status})")
