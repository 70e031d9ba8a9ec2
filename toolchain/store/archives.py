"""Read tar and zip files, told apart by content, as one kind of member list."""

import bz2
import gzip
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, Self

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH = 0x7075
_LONGEST_LINK = 4096

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)
"""What the readers raise for bad data. gzip and bz2 also raise an OSError without an errno."""

Kind = Literal["file", "folder", "symlink", "hardlink", "device"]


class Unacceptable(Exception):
    """The archive can be read, but holds something that we do not unpack."""


@dataclass(frozen=True)
class Member:
    name: str
    kind: Kind
    size: int
    executable: bool
    target: str
    open: Callable[[], IO[bytes]]


def is_archive(path: Path) -> bool:
    """Whether `path` begins as a tar or a zip does. A damaged one counts, so that it is named."""
    with path.open("rb") as file:
        if _head(file).startswith(_ZIP):
            return True
        try:
            with _decompressed(file) as stream:
                block = stream.read(tarfile.BLOCKSIZE)
        except (*DAMAGE, OSError):
            return True
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def members(file: IO[bytes]) -> Generator[Member, None, None]:
    """Each member can be opened until the next one is asked for."""
    return _zip_members(file) if _head(file).startswith(_ZIP) else _tar_members(file)


def _head(file: IO[bytes]) -> bytes:
    head = file.read(10)
    file.seek(0)
    return head


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    head = _head(file)
    for magic, opener in _COMPRESSIONS.items():
        if re.match(magic, head):
            stream: IO[bytes] = opener(file)
            return stream
    return file


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end, and drops the rest in silence."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from error


def _tar_members(file: IO[bytes]) -> Generator[Member, None, None]:
    with (
        _decompressed(file) as stream,
        tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictInfo, encoding="utf-8") as tar,
    ):
        for info in tar:
            kind: Kind = (
                "file" if info.isreg()
                else "folder" if info.isdir()
                else "symlink" if info.issym()
                else "hardlink" if info.islnk()
                else "device"
            )  # fmt: skip
            executable = bool(info.mode & stat.S_IXUSR)
            opener = partial(_open_tar_member, tar, info)
            yield Member(info.name, kind, info.size, executable, info.linkname, opener)
        stream.seek(tar.offset + tarfile.BLOCKSIZE)
        if any(stream.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("a blank header before the end")
        stream.seek(0, 2)  # the compression's checksum is verified only at its very end


def _open_tar_member(tar: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes]:
    try:
        if content := tar.extractfile(info):
            return content
    except KeyError as error:
        raise tarfile.ReadError(f"{info.name!r} links to a member that is missing") from error
    raise tarfile.ReadError(f"{info.name!r} links to something that is not a file")


def _zip_members(file: IO[bytes]) -> Generator[Member, None, None]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = _zip_name(info).replace("\\", "/")
            if info.flag_bits & _ENCRYPTED:
                raise Unacceptable(f"{name!r} is encrypted")
            mode = info.external_attr >> 16
            kind: Kind = (
                "folder" if name.endswith("/") or stat.S_ISDIR(mode)
                else "symlink" if stat.S_ISLNK(mode)
                else "device" if stat.S_ISCHR(mode) or stat.S_ISBLK(mode)
                else "file"
            )  # fmt: skip
            target = ""
            if kind == "symlink":
                with archive.open(info) as link:
                    target = link.read(_LONGEST_LINK).decode("utf-8", "surrogateescape")
            executable = bool(mode & stat.S_IXUSR)
            opener = partial(archive.open, info)
            yield Member(name, kind, info.file_size, executable, target, opener)


def _zip_name(info: zipfile.ZipInfo) -> str:
    if info.flag_bits & _UTF8_NAME:
        return info.orig_filename
    raw = info.orig_filename.encode("cp437")
    # Windows tools write the local code page, and the real name in a field that Python 3.11 skips.
    extra = info.extra
    while len(extra) >= 4:
        tag, length = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + length], extra[4 + length :]
        if tag == _UNICODE_PATH and field[:5] == struct.pack("<BL", 1, zlib.crc32(raw)):
            raw = field[5:] or raw
    try:
        return raw.decode("utf-8")  # macOS writes UTF-8 and does not say so
    except UnicodeDecodeError:
        return info.orig_filename
