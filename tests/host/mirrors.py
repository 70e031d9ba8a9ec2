"""A package index and a conda channel on loopback, and a network in which nothing else exists."""

import io
import json
import random
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import rattler

from tests.host.fault_server import Behaviour, FaultServer, Request, isolate, sha256
from toolchain.environment.conda import CHANNEL
from toolchain.recipe.lock import CondaPackage
from toolchain.store.uv import resolve_packages


@contextmanager
def only_loopback(monkeypatch: pytest.MonkeyPatch, home: Path) -> Iterator[None]:
    """A request that misses the test's servers ends at a proxy that refuses it."""
    isolate(monkeypatch, home)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with FaultServer(lambda request: request.reply(403)) as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://{proxy.host}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def root(server: FaultServer) -> str:
    return server.url.rpartition("/")[0]


def wheel(version: str) -> bytes:
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"tiny-{version}.dist-info/{name}"), text)
    return content.getvalue()


def package_index(request: Request) -> None:
    """The index at `/3` offers versions 1 to 3 of `tiny`, so a result tells which was asked."""
    _, first, name, *_ = request.path.split("/")
    if first == "files":
        return request.reply(200, body=wheel(name.split("-")[1]))
    if first == "0":
        return request.reply(404)
    links = (
        f'<a href="/files/tiny-{it}-py3-none-any.whl#sha256={sha256(wheel(it))}">tiny</a>'
        for it in map(str, range(1, int(first) + 1))
    )
    request.reply(200, {"Content-Type": "text/html"}, "".join(links).encode())


def resolved_version(scratch: Path, *indexes: str) -> int:
    scratch.mkdir(parents=True, exist_ok=True)
    (package,) = resolve_packages(["tiny"], "3.12", scratch, indexes=indexes)
    return int(package["version"])


PAYLOAD = random.Random(0).randbytes(100_000)
_RECORD = {"name": "tiny", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"}


def _conda_archive() -> bytes:
    files = {"info/index.json": json.dumps(_RECORD).encode(), "info/files": b"payload\n"}
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:bz2") as archive:
        for name, data in {**files, "payload": PAYLOAD}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


_ARCHIVE = _conda_archive()
TINY = CondaPackage(
    name="tiny",
    version="1",
    build="0",
    subdir="linux-64",
    file="tiny-1-0.tar.bz2",
    sha256=sha256(_ARCHIVE),
    license="MIT",
)
_LISTED = {TINY.file: _RECORD | {"sha256": TINY.sha256, "license": "MIT", "depends": []}}
_CHANNEL = {
    f"/linux-64/{TINY.file}": _ARCHIVE,
    "/linux-64/repodata.json": json.dumps({"packages": _LISTED}).encode() + b" " * 400_000,
    "/noarch/repodata.json": b'{"packages": {}}',
}


def conda_channel(send=lambda request, body: request.reply(200, body=body)) -> Behaviour:
    return lambda request: (
        send(request, _CHANNEL[request.path]) if request.path in _CHANNEL else request.reply(404)
    )


def use_conda_mirror(home: Path, server: FaultServer) -> None:
    mirror = f'"{rattler.Channel(CHANNEL).base_url}" = ["{root(server)}/"]'
    write(home / ".ptebuild/config.toml", f"[mirrors]\n{mirror}\n")
