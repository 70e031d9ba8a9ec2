"""A prefix as a Docker image: one layer, no clock, no owner, no registry."""

import hashlib
import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolchain.environment.inventory import installed_paths
from toolchain.environment.prefix import GLIBC, HOME_IN_IMAGE
from toolchain.progress import Update

ENVIRONMENT_LABEL = "ptebuild.environment"
_BLOCK = tarfile.BLOCKSIZE
_END = bytes(2 * _BLOCK)
_CHUNK = 2**20

_Member = tuple[bytes, Path | None, int]  # its header, and its content's file and size


def image_tag(digest: str) -> str:
    return f"ptebuild-environment:{digest[:24]}"


@dataclass
class ImageLayer:
    members: list[_Member]
    update: Update = lambda done, total: None
    consume: bool = False  # delete each file once it is sent, which saves one copy's disk
    sha256: str | None = None  # known once it has been sent

    @property
    def size(self) -> int:
        return sum(len(head) + size + -size % _BLOCK for head, _, size in self.members) + len(_END)

    def blocks(self) -> Iterator[bytes]:
        content, sent, size, pending = hashlib.sha256(), 0, self.size, bytearray()
        for piece in self._pieces():
            pending += piece
            if len(pending) >= _CHUNK or piece is _END:
                content.update(pending)
                yield bytes(pending)
                sent += len(pending)
                self.update(sent, size)
                pending.clear()
        self.sha256 = content.hexdigest()

    def _pieces(self) -> Iterator[bytes]:
        for header, path, size in self.members:
            yield header
            if path:
                with path.open("rb") as stream:
                    while chunk := stream.read(_CHUNK):
                        yield chunk
                yield _padding(size)
                if self.consume:
                    path.unlink()
        yield _END


def layer_of_a_prefix(prefix: Path, update: Update, *, consume: bool) -> ImageLayer:
    return ImageLayer(list(_members(prefix)), update, consume)


def layer_of_a_program(file: Path) -> ImageLayer:
    size = file.stat().st_size
    return ImageLayer([(_header(file.name, mode=0o755, size=size), file, size)])


def image_archive(digest: str, layer: ImageLayer, *, with_content: bool) -> Iterator[bytes]:
    """For `docker load`. Without the content, the layer has to have been sent before."""
    if with_content:
        yield _header("layer.tar", size=layer.size)
        yield from layer.blocks()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "created": "1970-01-01T00:00:00Z",
        "config": {"Labels": {ENVIRONMENT_LABEL: digest}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer.sha256}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [image_tag(digest)], "Layers": ["layer.tar"]}]
    for name, value in (("config.json", config), ("manifest.json", manifest)):
        content = json.dumps(value).encode()
        yield _header(name, size=len(content)) + content + _padding(len(content))
    yield _END


def _members(prefix: Path) -> Iterator[_Member]:
    home = HOME_IN_IMAGE.lstrip("/")
    for folder in ("opt", home, "tmp"):
        yield _header(folder, tarfile.DIRTYPE, 0o755), None, 0
    yield _header("lib64", tarfile.SYMTYPE, 0o777, link=f"{home}/{GLIBC}"), None, 0
    for path in sorted(installed_paths(prefix), key=lambda it: it.parts):
        name = f"{home}/{path.relative_to(prefix).as_posix()}"
        if path.is_symlink():
            yield _header(name, tarfile.SYMTYPE, 0o777, link=str(path.readlink())), None, 0
        elif path.is_dir():
            yield _header(name, tarfile.DIRTYPE, 0o755), None, 0
        else:
            status = path.stat()
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            yield _header(name, mode=mode, size=status.st_size), path, status.st_size


def _header(
    name: str, kind: bytes = tarfile.REGTYPE, mode: int = 0o644, size: int = 0, link: str = ""
) -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname = kind, mode, size, link
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % _BLOCK)
