"""Each way to name a certificate authority, for each of the three clients."""

import os
import ssl
import subprocess
from pathlib import Path

import pytest
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tests.host import mirrors
from tests.host.fault_server import DATA, FaultServer, fetch
from toolchain.environment.conda import install_conda, solve_conda
from toolchain.errors import SourceError
from toolchain.store.certificates import ca_bundle, rustls_variables

NEW_KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    with mirrors.only_loopback(monkeypatch, tmp_path):
        yield


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A CA's certificate, alone in its folder. The server's and another CA's are above it."""
    folder = tmp_path_factory.mktemp("tls")
    (folder / "ca").mkdir()
    for options in (
        "-keyout ca.key -out ca/ca.pem -subj /CN=company -addext keyUsage=keyCertSign",
        "-keyout other.key -out other.pem -subj /CN=other",
        "-keyout server.key -out server.pem -subj /CN=loopback -CA ca/ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{NEW_KEY} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "ca/ca.pem"


@pytest.fixture(params=["requests", "uv", "rattler"])
def client(request, authority, tmp_path):
    """A call that is true if the client got what it should from a server of that CA."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.parents[1] / "server.pem", authority.parents[1] / "server.key")

    def with_rattler():
        mirrors.use_conda_mirror(tmp_path, server)
        install_conda(solve_conda(["tiny"], tmp_path), tmp_path / "prefix", "/opt/tiny", tmp_path)
        return (tmp_path / "prefix/payload").read_bytes() == mirrors.PAYLOAD

    def with_uv():
        return mirrors.resolved_version(tmp_path / "scratch", f"{mirrors.root(server)}/2") == 2

    behaviour, call = {
        "requests": (lambda it: it.serve(), lambda: fetch(tmp_path, server.url) == DATA),
        "uv": (mirrors.package_index, with_uv),
        "rattler": (mirrors.conda_channel(), with_rattler),
    }[request.param]
    with FaultServer(behaviour, tls=tls) as server:
        yield call


@pytest.mark.parametrize(
    "setting",
    ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "cert"],
)
def test_every_setting_serves_every_client(client, setting, authority, monkeypatch, tmp_path):
    if setting == "cert":
        file = mirrors.write(tmp_path / "pip.conf", f"[global]\ncert = {authority}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(file))
    elif setting == "SSL_CERT_DIR":
        monkeypatch.setenv(setting, f"{tmp_path / 'gone'}:{authority.parent}")
    else:
        monkeypatch.setenv(setting, str(authority))
    before = dict(os.environ)
    assert client()
    assert dict(os.environ) == before


@pytest.mark.parametrize("names", [("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")[::it] for it in (1, -1)])
def test_no_variable_hides_another(client, names, authority, monkeypatch):
    monkeypatch.setenv(names[0], str(authority))
    monkeypatch.setenv(names[1], str(authority.parents[1] / "other.pem"))
    assert client()


def test_an_unknown_authority_is_refused_with_advice(client):
    with pytest.raises(SourceError, match="Set SSL_CERT_FILE"):
        client()


@pytest.mark.parametrize("name", ["missing.pem", "ca.key"])
def test_a_file_without_certificates_is_named(client, name, authority, monkeypatch):
    monkeypatch.setenv("CURL_CA_BUNDLE", str(authority.parents[1] / name))
    with pytest.raises(SourceError, match=rf"no CA certificates at .*{name}.*CURL_CA_BUNDLE"):
        client()


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ("PIP_CERT", [True, True]),
        ("REQUESTS_CA_BUNDLE", [False, True]),
        ("SSL_CERT_FILE", [False, False]),
    ],
)
def test_another_tools_setting_keeps_the_public_authorities(setting, kept, authority, monkeypatch):
    monkeypatch.setenv(setting, str(authority))
    public = Path(DEFAULT_CA_BUNDLE_PATH).read_text().rpartition("-----BEGIN")[2].strip()
    with ca_bundle() as for_requests, rustls_variables() as variables:
        bundles = (for_requests, variables["SSL_CERT_FILE"])
        assert [public in Path(it).read_text() for it in bundles] == kept
