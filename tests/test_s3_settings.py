"""How S3 is reached: a hospital's own certificates, the options in a URL, and what a request may and may not carry."""

import os
import pickle
import shutil
import ssl
import subprocess
import sys

import pytest
from botocore.utils import IMDSFetcher

from benchmarks.s3_server import ENVIRONMENT
from cardiqc_ray.core.errors import StorageError, UsageError
from cardiqc_ray.storage import retries, s3
from cardiqc_ray.storage.locations import address_of, locate, names_in
from tests.strict_s3 import strict_s3
from tests.support import lacking


@pytest.fixture(autouse=True)
def _own_settings(tmp_path, monkeypatch):
    """Leave out the machine's settings, and fail a test that would have to wait for a retry."""

    def sleep(seconds):
        pytest.fail("The request was tried again.")

    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    monkeypatch.setattr(os, "environ", others | ENVIRONMENT | {"HOME": str(tmp_path)})
    monkeypatch.setattr(retries, "time", type("Clock", (), {"monotonic": float, "sleep": sleep}))
    s3._bucket.cache_clear()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with a private authority's certificate, `ca.pem`, and one that it signed for 127.0.0.1."""
    if not shutil.which("openssl"):
        lacking("OpenSSL isn't installed")
    folder, make = (
        tmp_path_factory.mktemp("tls"),
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256",
    )
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=store -keyout store.key -out store.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false",
    ):
        subprocess.run(f"{make} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def server(certificates):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "store.pem", certificates / "store.key")
    with strict_s3({"input/secret": b"pixels"}, tls) as server:
        yield server


REQUESTS = {
    "write": lambda root: (root / "new").write_bytes(b"mask"),
    "read": lambda root: (root / "secret").read_bytes(),
    "describe": lambda root: (root / "secret").info().size,
    "list": names_in,
    "delete": lambda root: (root / "secret").unlink(missing_ok=True),
}


def check_every_request(server, root):
    assert [request(root) for request in REQUESTS.values()] == [None, b"pixels", 6, ["new", "secret"], None]
    assert server.objects == {"input/new": b"mask"}


@pytest.mark.parametrize("name", REQUESTS)
def test_without_its_authority_a_server_is_refused_at_once(server, name):
    with pytest.raises(StorageError, match=r"certificate .* isn't trusted: unable to get .* AWS_CA_BUNDLE") as raised:
        REQUESTS[name](locate(server.url))
    assert ("secret" in str(raised.value), server.requests) == (False, [])


def test_a_certificate_for_another_name_is_refused_at_once(server, certificates):
    os.environ["AWS_CA_BUNDLE"] = str(certificates / "ca.pem")
    with pytest.raises(StorageError, match=r"isn't trusted: .*'localhost'"):
        names_in(locate(server.url.replace("127.0.0.1", "localhost")))


@pytest.mark.parametrize("where", ["variable", "config file", "URL", "system"])
def test_every_request_trusts_the_ca_bundle(server, certificates, tmp_path, where):
    url, bundle = server.url, shutil.copy(certificates / "ca.pem", tmp_path)
    if where == "variable":
        os.environ["AWS_CA_BUNDLE"] = bundle
    elif where == "system":
        os.environ["SSL_CERT_FILE"] = bundle
    elif where == "URL":
        url += f"&tls_ca_file_path={bundle}"
    else:
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/config").write_text("[default]\nca_bundle = ~/ca.pem\n")
    check_every_request(server, locate(url))


def test_the_ca_bundle_goes_to_a_worker_but_not_into_the_run(server, certificates, tmp_path, monkeypatch):
    worker_environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    before = address_of(locate(server.url))
    monkeypatch.chdir(certificates)
    os.environ["AWS_CA_BUNDLE"] = "ca.pem"
    path = locate(server.url) / "secret"
    worker = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_bytes())"]
    printed = subprocess.check_output(worker, input=pickle.dumps(path), cwd=tmp_path, env=worker_environment)
    assert (printed, address_of(path.parent)) == (b"b'pixels'\n", before)


@pytest.mark.parametrize("in_url", [False, True])
def test_a_worker_that_lacks_the_drivers_ca_bundle_uses_its_own(server, certificates, tmp_path, in_url):
    os.environ["AWS_CA_BUNDLE"] = lacking = str(tmp_path / "only-on-the-head.pem")
    root = locate(server.url + in_url * f"&tls_ca_file_path={lacking}")
    os.environ["AWS_CA_BUNDLE"] = str(certificates / "ca.pem")
    check_every_request(server, root)


@pytest.mark.parametrize(("name", "cause"), [("lost.pem", "No such file"), ("ca.key", "it holds no certificate")])
def test_a_bad_ca_bundle_is_named(server, certificates, name, cause):
    os.environ["AWS_CA_BUNDLE"] = str(certificates / name)
    with pytest.raises(UsageError, match=f"{name}, can't be used: {cause}"):
        names_in(locate(server.url))


def test_a_server_of_plain_http_is_named_as_such():
    with (
        strict_s3({}) as server,
        pytest.raises(StorageError, match=r"127.0.0.1:\d+ doesn't answer in HTTPS.*scheme=http"),
    ):
        names_in(locate(f"s3://hospital/input?endpoint_override=127.0.0.1:{server.server_port}"))


def test_the_options_in_a_url_choose_the_server_and_the_region():
    with strict_s3({"input/secret": b"pixels"}) as server:
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=eu-north-1"
        check_every_request(server, locate(f"s3://hospital/input?{options}"))
    assert all("/eu-north-1/s3/" in headers["Authorization"] for headers in server.headers)


@pytest.mark.parametrize(
    ("query", "message"),
    [("endpoint=secret", "no option 'endpoint'"), ("anonymous", "no option 'anonymous'"), ("scheme=ftp", "or https")],
)
def test_a_wrong_option_gets_a_message(query, message):
    with pytest.raises(UsageError, match=message) as raised:
        locate(f"s3://hospital/input?{query}")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "config",
    ["[default]\nendpoint_url = {}\n", "[default]\nservices = own\n[services own]\ns3 =\n  endpoint_url = {}\n"],
)
def test_a_server_in_the_config_file_goes_to_a_worker_that_lacks_that_file(tmp_path, config):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(config.format("http://127.0.0.1:9"))
    root = locate("s3://hospital/input")
    shutil.rmtree(tmp_path / ".aws")
    assert root._bucket._client.meta.endpoint_url == "http://127.0.0.1:9"


def test_an_unknown_profile_gets_a_message():
    os.environ["AWS_PROFILE"] = "radiology"
    with pytest.raises(UsageError, match="radiology"):
        locate("s3://hospital/input")


def test_an_upload_is_one_plain_request_that_older_servers_take(server, certificates):
    os.environ["AWS_CA_BUNDLE"] = str(certificates / "ca.pem")
    check_every_request(server, locate(server.url))
    sent = {name.lower() for headers in server.headers for name in headers}
    assert {name for name in sent if "checksum" in name} | sent & {"expect", "x-amz-trailer"} == set()
    assert server.requests.count(("PUT", "input/new")) == 1


@pytest.mark.parametrize("where", ["URL", "variable", "config file"])
def test_without_credentials_access_is_anonymous_and_no_metadata_address_is_asked(tmp_path, monkeypatch, where):
    def fetch_token(fetcher):
        """Stand in for botocore's first request to the metadata address."""
        fetcher._assert_enabled()
        pytest.fail("The metadata address would have been asked.")

    monkeypatch.setattr(IMDSFetcher, "_fetch_metadata_token", fetch_token)
    for name in ENVIRONMENT:
        del os.environ[name]
    with strict_s3({"input/secret": b"pixels"}) as server:
        if where == "variable":
            os.environ["AWS_ENDPOINT_URL"] = server.endpoint
        elif where == "config file":
            (tmp_path / ".aws").mkdir()
            (tmp_path / ".aws/config").write_text(f"[default]\nendpoint_url = {server.endpoint}\n")
        root = locate(server.url if where == "URL" else "s3://hospital/input")
        assert root._bucket._client.meta.endpoint_url == server.endpoint
        check_every_request(server, root)
    assert not any("Authorization" in headers for headers in server.headers)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_refusal_names_no_key(name):
    with strict_s3({"input/secret": b"pixels"}) as server, pytest.raises(StorageError, match="403") as raised:  # noqa: PT012
        server.refusal = lambda key: 403
        REQUESTS[name](locate(server.url))
    assert "input" not in str(raised.value)
