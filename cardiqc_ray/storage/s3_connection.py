"""Makes botocore's S3 client from the options in a URL, the AWS variables and the AWS config file."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import botocore.session
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.handlers import add_expect_header

from cardiqc_ray.core.errors import UsageError

_SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER = 30


def configured_ca_bundle() -> str:
    """Return the full path of the certificates that `AWS_CA_BUNDLE` or the config file names here, or else ""."""
    with _explaining_settings():
        path = botocore.session.get_session().get_config_variable("ca_bundle")
    return str(Path(path).expanduser().absolute()) if path else ""


def configured_endpoint() -> str | None:
    """Return the server that the AWS variables or the config file name here. A worker without it would ask Amazon's."""
    with _explaining_settings():
        session = botocore.session.get_session()
        profile = session.get_scoped_config()
        of_s3 = session.full_config.get("services", {}).get(profile.get("services"), {}).get("s3", {})
    named = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return named or of_s3.get("endpoint_url") or profile.get("endpoint_url")


def connect(options: Mapping[str, str], ca_bundle: str, connections: int) -> BaseClient:
    """Make a client that never retries by itself. Without credentials, its requests are anonymous.

    The certificates may have been named on another machine. If this one lacks the file, its own setting is used.
    """
    server = options.get("endpoint_override")
    if server and "://" not in server:
        server = f"{options.get('scheme', 'https')}://{server}"
    if not Path(ca_bundle := options.get("tls_ca_file_path", ca_bundle)).is_file():
        ca_bundle = configured_ca_bundle() or ca_bundle
    with _explaining_settings():
        session = botocore.session.get_session()
        if server:
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        # botocore's own parser of times would take most of a listing's time.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        config = Config(
            signature_version="s3v4" if session.get_credentials() else botocore.UNSIGNED,
            connect_timeout=_SECONDS_TO_CONNECT,
            read_timeout=_SECONDS_TO_ANSWER,
            max_pool_connections=connections,
            retries={"mode": "standard", "total_max_attempts": 1},
            # Only the S3 server is contacted. The mode "auto" would ask the metadata address for its region.
            proxies={},
            defaults_mode="standard",
            # Many other makers' servers refuse these checksums. The signature has the content's hash anyway.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = session.create_client(
            "s3",
            options.get("region") or os.environ.get("AWS_REGION"),
            use_ssl=options.get("scheme") != "http",
            # botocore's own list of authorities lacks those that a hospital has added to the system's.
            verify=ca_bundle or ssl.get_default_verify_paths().cafile,
            endpoint_url=server,
            config=config,
        )
    if ca_bundle and client.meta.endpoint_url.startswith("https"):
        _check_ca_bundle(ca_bundle)
    # Asking leave to send would cost every small upload a second round trip.
    client.meta.events.unregister("before-call.s3", add_expect_header)
    return client


def _check_ca_bundle(path: str) -> None:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no certificate in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(
            f"The CA bundle for S3, {path}, can't be used: {cause}. Check AWS_CA_BUNDLE or tls_ca_file_path."
        ) from None


@contextmanager
def _explaining_settings() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"The settings for S3 can't be used: {error}") from None
