"""Archives as people make them, and archives that must be refused."""

import gzip
import io
import os
import random
import stat
import struct
import sys
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.store import unpack as module
from toolchain.store.unpack import is_archive, unpack

NOISE = random.Random(0).randbytes(3000)
FILES = {"a.bin": NOISE, "données/猫 1.txt": b"cat", "données/deep/empty": b""}
FORMATS = ["", "gz", "bz2", "xz", "zip"]


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hardlink(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def pack(entries, form="", mode=0o644):
    """Entries are a name with a file's bytes, or with the attributes of a tar header."""
    entries = entries.items() if isinstance(entries, dict) else entries
    buffer = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, value in entries:
                info, link = zipfile.ZipInfo(name), isinstance(value, dict)
                info.external_attr = (mode | (stat.S_IFLNK if link else 0)) << 16
                archive.writestr(info, value["linkname"] if link else value, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{form}") as archive:
        for name, value in entries:
            info, header = tarfile.TarInfo(name), isinstance(value, dict)
            for key, item in {"mode": mode, **(value if header else {"size": len(value)})}.items():
                setattr(info, key, item)
            archive.addfile(info, None if header else io.BytesIO(value))
    return buffer.getvalue()


def unpacked(folder, content, keep=None):
    (folder / "archive").write_bytes(content)
    out = folder / "out"
    unpack(folder / "archive", out, label="the data", progress=Progress(), keep=keep)
    return {p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("*") if p.is_file()}


def refused(folder, content, words):
    with pytest.raises(SourceError, match=f"the data failed: .*{words}"):
        unpacked(folder, content)
    assert [path.name for path in folder.iterdir()] == ["archive"]


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_tree(tmp_path, form):
    assert unpacked(tmp_path, pack(FILES, form)) == FILES
    assert is_archive(tmp_path / "archive")


@pytest.mark.parametrize(
    "content", [b"", b"file,label\n", bytes(20_000), NOISE, gzip.compress(NOISE), b"BZh is text"],
    ids=["empty", "text", "zeros", "noise", "gzip of no tar", "magic by chance"],
)  # fmt: skip
def test_other_files_are_no_archives(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert not is_archive(tmp_path / "file")


def test_a_tar_that_ends_with_a_zip_is_a_tar(tmp_path):
    files = {"inner.zip": pack(FILES, "zip")}
    assert unpacked(tmp_path, pack(files)) == files


def test_windows_backslashes(tmp_path):
    entries = {"données\\": b""} | {name.replace("/", "\\"): data for name, data in FILES.items()}
    assert unpacked(tmp_path, pack(entries, "zip")) == FILES


@pytest.mark.parametrize(
    ("name", "encoding", "field"),
    [("猫/é.txt", "utf-8", False), ("café.txt", "cp437", False), ("猫表.txt", "cp932", True)],
)
def test_zip_names_without_the_utf8_flag(tmp_path, name, encoding, field):
    raw, buffer = name.encode(encoding), io.BytesIO()
    info = zipfile.ZipInfo("X" * len(raw))
    if field:
        header = struct.pack("<HHBL", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(raw))
        info.extra = header + name.encode()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(info, b"1")
    assert unpacked(tmp_path, buffer.getvalue().replace(b"X" * len(raw), raw)) == {name: b"1"}


@pytest.mark.parametrize("form", ["gz", "zip"])
def test_keep_sees_plain_names(tmp_path, form):
    content = pack({"./lib/a": b"1", "./docs/b": b"2"}, form)
    assert unpacked(tmp_path, content, lambda name: name.startswith("lib/")) == {"lib/a": b"1"}


@pytest.mark.parametrize("form", ["", "zip"])
@pytest.mark.parametrize(("mode", "owner"), [(0, 0o600), (0o6577, 0o700)])
def test_modes_leave_the_owner_in_charge(tmp_path, form, mode, owner):
    folder = b"" if form else {"type": tarfile.DIRTYPE}
    unpacked(tmp_path, pack({"d/": folder, "d/f": b"1"}, form, mode))
    assert (tmp_path / "out/d").stat().st_mode & 0o700 == 0o700
    assert (tmp_path / "out/d/f").stat().st_mode & 0o7722 == owner


@pytest.mark.parametrize("form", ["", "zip"])
def test_symlinks_survive_a_rename(tmp_path, form):
    entries = {"bin/q": symlink("../lib/q.so"), "lib/q.so": symlink("q.so.1"), "lib/q.so.1": b"1"}
    unpacked(tmp_path, pack(entries, form))
    link = (tmp_path / "out").rename(tmp_path / "moved") / "bin/q"
    assert link.is_symlink() and link.read_bytes() == b"1"


def test_hard_links_and_repeated_names(tmp_path):
    entries = [("a", b"old"), ("a", hardlink("a")), ("b", hardlink("./a")), ("a", b"new")]
    assert unpacked(tmp_path, pack(entries)) == {"a": b"new", "b": b"old"}


def test_a_hard_link_to_a_member_left_out(tmp_path):
    content = pack({"a": b"1", "b": hardlink("a"), "c": b"2"}, "gz")
    assert unpacked(tmp_path, content, lambda name: name != "a") == {"b": b"1", "c": b"2"}


@pytest.mark.parametrize("form", ["", "zip"])
@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"../x": b"1"}, "outside"),
        ({"a/../../x": b"1"}, "outside"),
        ({"TMP/x": b"1"}, "outside"),
        ({"C:/x": b"1"}, "outside"),
        ({"l": symlink("..")}, "outside"),
        ({"l": symlink("TMP")}, "outside"),
        ({"l": symlink("../out/x")}, "outside"),
        ({"l": symlink("m/.."), "m": symlink(".")}, "outside"),
        ({"l": symlink(".."), "l/x": b"1"}, "both a link and a folder"),
        ({"l": symlink("m"), "m": symlink("l")}, "circle"),
        ({"a": b"1", "a/b": b"2"}, "clashes"),
        ({"n" * 300: b"1"}, "no valid name"),
    ],
)
def test_escapes_and_clashes(tmp_path, form, entries, words):
    def local(text):
        return text.replace("TMP", str(tmp_path))

    entries = {
        local(name): value if isinstance(value, bytes) else symlink(local(value["linkname"]))
        for name, value in entries.items()
    }
    refused(tmp_path, pack(entries, form), words)


@pytest.mark.parametrize(
    ("entries", "form", "words"),
    [
        ({"..\\x": b"1"}, "zip", "outside"),
        ({"h": hardlink("../archive")}, "", "outside"),
        ({"d/l": symlink(".."), "h": hardlink("d/l")}, "", "outside"),
        ({"h": hardlink("missing")}, "", "missing"),
        ({"null": {"type": tarfile.CHRTYPE}}, "", "device"),
        ({"pipe": {"type": tarfile.FIFOTYPE}}, "", "pipe"),
    ],
)
def test_refusals_of_one_format(tmp_path, entries, form, words):
    refused(tmp_path, pack(entries, form), words)


paths = st.lists(st.sampled_from(["a", "b", "..", ".", "out"]), min_size=1, max_size=3).map(
    "/".join
)
names = st.sampled_from(["a", "b", "a/a", "a/b", "b/a"])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(names, st.just(b"1") | paths.map(symlink) | names.map(hardlink))))
@example([("b", symlink("a/b/..")), ("a/b", symlink(".."))])
def test_no_mix_of_links_leads_out(tmp_path_factory, entries):
    folder = tmp_path_factory.mktemp("links")
    try:
        unpacked(folder, pack(entries))
    except SourceError:
        assert [path.name for path in folder.iterdir()] == ["archive"]
        return
    moved = (folder / "out").rename(folder / "moved")
    assert sorted(path.name for path in folder.iterdir()) == ["archive", "moved"]
    assert all(path.resolve().is_relative_to(moved) for path in moved.rglob("*"))


@pytest.mark.parametrize("form", ["gz", "zip"])
@pytest.mark.parametrize(("limit", "needed"), [("MAX_BYTES", 3003), ("MAX_MEMBERS", 3)])
def test_limits(tmp_path, monkeypatch, form, limit, needed):
    monkeypatch.setattr(module, limit, needed - 1)
    refused(tmp_path, pack(FILES, form), f"limit of {needed - 1:,}")
    monkeypatch.setattr(module, limit, needed)
    assert unpacked(tmp_path, pack(FILES, form)) == FILES


@pytest.mark.parametrize("form", FORMATS)
def test_truncated(tmp_path, form):
    content = pack(FILES, form)
    # For a plain tar: in a file, between two members, and in a header.
    for length in (1500, len(content) - 4) if form else (1500, 3584, 3600):
        refused(tmp_path, content[:length], "damaged, cut short")
        assert is_archive(tmp_path / "archive")


@pytest.mark.parametrize("form", FORMATS)
def test_one_flipped_byte(tmp_path, form):
    content = bytearray(pack(FILES, form))
    content[1500 if form else 3600] ^= 1  # a plain tar has checksums on its headers only
    refused(tmp_path, content, "damaged")


def test_a_blanked_header_is_not_the_end(tmp_path):
    content = pack(FILES)
    refused(tmp_path, content[:3584] + bytes(512) + content[4096:], "blank header")


@pytest.mark.parametrize(("at", "value", "words"), [(8, 1, "encrypted"), (10, 9, "not supported")])
def test_encrypted_or_deflate64_zip(tmp_path, at, value, words):
    content = bytearray(pack({"a": b"1"}, "zip"))
    content[content.index(b"PK\x01\x02") + at] = value
    refused(tmp_path, content, words)


def test_an_existing_destination_is_left_alone(tmp_path):
    unpacked(tmp_path, pack(FILES))
    with pytest.raises(SourceError, match="FileExistsError"):
        unpacked(tmp_path, pack({"a.bin": b"other"}))
    assert (tmp_path / "out/a.bin").read_bytes() == NOISE


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk(tmp_path, monkeypatch):
    real = os.open

    def full(path, *args, **options):
        return (
            real("/dev/full", os.O_WRONLY) if "a.bin" in str(path) else real(path, *args, **options)
        )

    monkeypatch.setattr(os, "open", full)
    refused(tmp_path, pack(FILES), "is full .No space left")
