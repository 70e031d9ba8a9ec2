"""A prefix as an archive for `docker load`: one layer, no clock, no owner, no registry."""

import hashlib
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

from toolchain.environment.prefix import GLIBC, HOME_IN_IMAGE
from toolchain.progress import Update

ENVIRONMENT_LABEL = "ptebuild.environment"
_BLOCK = tarfile.BLOCKSIZE
_END = bytes(2 * _BLOCK)
_CHUNK = 2**20

_Member = tuple[tarfile.TarInfo, Path | None]


def image_tag(environment_digest: str) -> str:
    return f"ptebuild-environment:{environment_digest[:24]}"


def image_archive(
    prefix: Path, environment_digest: str, update: Update, *, consume: bool
) -> Iterator[bytes]:
    """With `consume`, each file is deleted once it is sent, which saves one copy's disk."""
    members = list(_members(prefix))
    size = sum(len(_header(info)) + info.size + len(_padding(info.size)) for info, _ in members)
    size += len(_END)
    yield _header(_entry("layer.tar", size=size))
    layer, sent, pending = hashlib.sha256(), 0, bytearray()
    for piece in _layer(members, consume):
        pending += piece
        if len(pending) >= _CHUNK or piece is _END:
            layer.update(pending)
            yield bytes(pending)
            sent += len(pending)
            update(sent, size)
            pending.clear()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "created": "1970-01-01T00:00:00Z",
        "config": {"Labels": {ENVIRONMENT_LABEL: environment_digest}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer.hexdigest()}"]},
    }
    tags = [image_tag(environment_digest)]
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    for name, value in (("config.json", config), ("manifest.json", manifest)):
        content = json.dumps(value).encode()
        yield _header(_entry(name, size=len(content))) + content + _padding(len(content))
    yield _END


def _members(prefix: Path) -> Iterator[_Member]:
    home = HOME_IN_IMAGE.lstrip("/")
    for folder in ("opt", home, "tmp"):
        yield _entry(folder, tarfile.DIRTYPE, 0o755), None
    yield _entry("lib64", tarfile.SYMTYPE, 0o777, link=f"{home}/{GLIBC}"), None
    for path in sorted(prefix.rglob("*")):
        name = f"{home}/{path.relative_to(prefix).as_posix()}"
        if path.is_symlink():
            yield _entry(name, tarfile.SYMTYPE, 0o777, link=str(path.readlink())), None
        elif path.is_dir():
            yield _entry(name, tarfile.DIRTYPE, 0o755), None
        else:
            status = path.stat()
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            yield _entry(name, mode=mode, size=status.st_size), path


def _layer(members: list[_Member], consume: bool) -> Iterator[bytes]:
    for info, path in members:
        yield _header(info)
        if path:
            with path.open("rb") as stream:
                while chunk := stream.read(_CHUNK):
                    yield chunk
            yield _padding(info.size)
            if consume:
                path.unlink()
    yield _END


def _entry(
    name: str, kind: bytes = tarfile.REGTYPE, mode: int = 0o644, size: int = 0, link: str = ""
) -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname = kind, mode, size, link
    return info


def _header(info: tarfile.TarInfo) -> bytes:
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % _BLOCK)
