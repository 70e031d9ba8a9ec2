"""A loopback HTTP server that misbehaves on request, and counts the bytes that it sends."""

import hashlib
import os
import random
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from toolchain.progress import Progress
from toolchain.store import download as download_module
from toolchain.store.certificates import CA_VARIABLES

DATA = random.Random(0).randbytes(400_000)
HALF = len(DATA) // 2


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "FaultServer"
    number: int
    """1 for the server's first request."""

    def do_GET(self) -> None:
        self.close_connection = True
        self.server.requests.append(self)
        self.number = len(self.server.requests)
        with suppress(ConnectionError):  # a client that refuses a reply hangs up
            self.server.behaviour(self)

    do_CONNECT = do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    @property
    def offset(self) -> int:
        return int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))

    def reply(self, status: int, headers: dict[str, str] | None = None, body: bytes = b"") -> None:
        self._head(status, {"Content-Length": str(len(body)), **(headers or {})})
        self._body(body)

    def serve(
        self,
        data: bytes | None = None,
        *,
        start: int | None = None,
        ranges: bool = True,
        cut: int | None = None,
        framing: str = "length",
        validator: str | None = "ETag",
        if_range: bool = True,
        headers: dict[str, str] | None = None,
        junk: bytes = b"",
    ) -> None:
        """Send the file as a good server would, but for the arguments given.

        `cut` ends the body after so many bytes. `framing` is "length", "chunked" or "close".
        """
        data = self.server.data if data is None else data
        version = (
            f'"{sha256(data)[:16]}"' if validator == "ETag" else "Mon, 01 Jan 2024 00:00:00 GMT"
        )
        fields = {**({validator: version} if validator else {}), **(headers or {})}
        unchanged = not if_range or self.headers.get("If-Range", version) == version
        status, body = 200, data
        if ranges and unchanged and "Range" in self.headers:
            start = self.offset if start is None else start
            if start >= len(data):
                return self.reply(416, {**fields, "Content-Range": f"bytes */{len(data)}"})
            status, body = 206, data[start:]
            fields["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if framing == "length":
            fields["Content-Length"] = str(len(body))
        elif framing == "chunked":
            fields["Transfer-Encoding"] = "chunked"
            chunks = [body[at : at + 30_000] for at in range(0, len(body), 30_000)]
            body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
        self._head(status, fields)
        self._body(body[:cut] + junk)

    def stall(self) -> None:
        """Hold the connection open, in silence, until the test lets go."""
        self.server.release.wait()

    def _head(self, status: int, fields: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**fields, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _body(self, body: bytes) -> None:
        if self.command == "HEAD":
            return
        self.server.sent += len(body)
        self.wfile.write(body)


Behaviour = Callable[[Request], None]


def first(fault: Behaviour, times: int = 1, then: Behaviour = Request.serve) -> Behaviour:
    return lambda request: (fault if request.number <= times else then)(request)


def drop(request: Request) -> None:
    request.serve(cut=HALF)


def stall(request: Request) -> None:
    request.serve(cut=HALF)
    request.stall()


class FaultServer(ThreadingHTTPServer):
    """`with FaultServer(data=b"...") as server:` serves `data` at `server.url`, and any path."""

    daemon_threads = False

    def __init__(
        self,
        behaviour: Behaviour = Request.serve,
        data: bytes = DATA,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.behaviour = behaviour
        self.data = data
        self.requests: list[Request] = []
        self.sent = 0
        self.release = threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}/data.tar.gz"

    def __enter__(self) -> "FaultServer":
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    def seen(self, header: str) -> list[str | None]:
        return [request.headers.get(header) for request in self.requests]


class Notes(Progress):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


def isolate(monkeypatch: pytest.MonkeyPatch, home: Path) -> None:
    """Hide the user's proxies, credentials and indexes from a test, and shorten the backoff."""
    proxies = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]
    tools = [it for it in os.environ if it.startswith(("HF_", "HUGGING_", "PIP_", "UV_", "XDG_"))]
    for name in (*proxies, *map(str.upper, proxies), *CA_VARIABLES, *tools):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("NETRC", str(home / "netrc"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    monkeypatch.setattr(download_module, "BACKOFF_SECONDS", 0.001)


def fetch(
    folder: Path,
    *urls: str,
    pin: bytes | None = DATA,
    size: int | None = None,
    progress: Progress | None = None,
) -> bytes:
    """Download with the hash of `pin`, check where the file went, and return its content."""
    path = download_module.download(
        urls,
        folder,
        sha256=None if pin is None else sha256(pin),
        size=size,
        label="data",
        progress=progress or Progress(),
    )
    content = path.read_bytes()
    assert path == folder / sha256(content)
    return content
