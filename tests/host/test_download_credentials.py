"""Proxies, certificates and credentials, with loopback servers in every role."""

import base64
import ssl
import subprocess
import traceback

import pytest
import requests

from tests.host.fault_server import DATA, FaultServer, Notes, drop, fetch, first, isolate
from toolchain.errors import SourceError
from toolchain.store import credentials

SECRET = "s3cret"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem "
        "-subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    return context


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def redirect(location):
    return lambda request: request.reply(302, {"Location": location})


def failure(folder, url):
    """All that a failed download shows or stores, its traceback included."""
    notes = Notes()
    with pytest.raises(SourceError) as caught:
        fetch(folder, url, url, pin=None, progress=notes)
    stored = [f"{path} {path.read_bytes()}" for path in folder.glob("partial/*")]
    return "\n".join([*traceback.format_exception(caught.value), *notes.notes, *stored])


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_ca_variables(tmp_path, monkeypatch, tls, certificate, variable):
    with FaultServer(first(drop), tls=tls) as server:
        with pytest.raises(SourceError, match=r"not trusted.*SSL_CERT_FILE"):
            fetch(tmp_path, server.url)
        monkeypatch.setenv(variable, str(tmp_path / "missing.pem"))
        with pytest.raises(SourceError, match=r"no CA certificates at .*missing\.pem"):
            fetch(tmp_path, server.url)
        monkeypatch.setenv(variable, str(certificate))
        assert fetch(tmp_path, server.url) == DATA
    assert server.sent == len(DATA)


def test_proxy(tmp_path, monkeypatch):
    with FaultServer() as origin, FaultServer() as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:{SECRET}@{proxy.host}")
        assert fetch(tmp_path, origin.url) == DATA
    assert [request.path for request in proxy.requests] == [origin.url]
    assert proxy.seen("Proxy-Authorization") == [basic(f"me:{SECRET}")]
    assert not origin.requests


def test_no_proxy_holds_after_a_redirect(tmp_path, monkeypatch):
    with FaultServer() as origin, FaultServer() as inside:
        target = inside.url.replace("127.0.0.1", "localhost")
        with FaultServer(redirect(target)) as proxy:
            monkeypatch.setenv("HTTP_PROXY", f"http://me:{SECRET}@{proxy.host}")
            monkeypatch.setenv("NO_PROXY", "localhost")
            assert fetch(tmp_path, origin.url) == DATA
    assert inside.seen("Proxy-Authorization") == [None]


def test_a_proxy_that_refuses_the_tunnel(tmp_path, monkeypatch, tls):
    with FaultServer(tls=tls) as origin, FaultServer(lambda r: r.reply(407)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{SECRET}@{proxy.host}")
        shown = failure(tmp_path, f"{origin.url}?key={SECRET}")
    assert {request.command for request in proxy.requests} == {"CONNECT"}
    assert "ProxyError" in shown and "407" in shown and SECRET not in shown


@pytest.mark.parametrize("kind", ["url", "netrc", "token"])
def test_a_credential_follows_redirects_only_on_its_host(tmp_path, monkeypatch, kind):
    with FaultServer() as other:
        away = redirect(other.url.replace("127.0.0.1", "localhost"))
        with FaultServer(first(redirect("/moved"), then=away)) as home:
            url, expected = home.url, basic("me:from-netrc")
            (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password from-netrc\n")
            if kind == "url":
                url, expected = with_login(url, "me:p%40ss%E2%82%AC"), basic("me:p@ss€")
            elif kind == "token":
                monkeypatch.setenv("HF_TOKEN", f"{SECRET}\n")
                monkeypatch.setenv("HF_ENDPOINT", f"http://{home.host}")
                expected = f"Bearer {SECRET}"
            assert fetch(tmp_path, url) == DATA
    assert home.seen("Authorization") == [expected, expected]
    assert other.seen("Authorization") == [None]


def test_a_mirror_gets_no_login_of_the_one_before(tmp_path):
    with FaultServer(lambda r: r.reply(404)) as one, FaultServer() as two:
        fetch(tmp_path, with_login(one.url, f"me:{SECRET}"), two.url)
    assert two.seen("Authorization") == [None]


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://huggingface.co/a", True),
        ("https://HuggingFace.co:443/a", True),
        ("http://huggingface.co/a", False),
        ("https://huggingface.co:8443/a", False),
        ("https://cdn.huggingface.co/a", False),
        ("https://huggingface.co.example/a", False),
        ("https://example.invalid/huggingface.co", False),
    ],
)
def test_who_gets_the_token(monkeypatch, url, sent):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    with credentials.Session() as session:
        prepared = session.prepare_request(requests.Request("GET", url))  # never sent
    assert prepared.headers.get("Authorization") == (f"Bearer {SECRET}" if sent else None)


@pytest.mark.parametrize(
    "behaviour",
    [
        lambda r: r.reply(403),
        lambda r: None,
        lambda r: r.wfile.write(f"nonsense {r.path}\r\n".encode()),
        lambda r: r.serve(cut=10, ranges=False),
        lambda r: r.reply(404) if "/b" in r.path else redirect(f"/b?signature={SECRET}")(r),
        redirect(f"gopher://127.0.0.1/a?signature={SECRET}"),
    ],
    ids=["403", "hangs up", "echoes", "drops", "signed", "bad redirect"],
)
def test_no_credential_is_shown_or_stored(tmp_path, behaviour):
    with FaultServer(behaviour) as server:
        shown = failure(tmp_path, with_login(server.url, f"me:{SECRET}") + f"?key={SECRET}")
    assert server.url in shown and SECRET not in shown


def test_a_malformed_token_or_proxy_is_not_shown(tmp_path, monkeypatch):
    with FaultServer() as server:
        monkeypatch.setenv("HF_TOKEN", f"{SECRET}\nsecond line")
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.host}")
        token = failure(tmp_path, server.url)
        monkeypatch.delenv("HF_TOKEN")
        monkeypatch.setenv("HTTP_PROXY", f"http://me:{SECRET}@127.0.0.1:port")
        proxy = failure(tmp_path, server.url)
    for shown in (token, proxy):
        assert "malformed" in shown and SECRET not in shown
