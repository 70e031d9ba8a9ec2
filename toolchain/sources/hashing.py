"""Hashing a file or a folder, without reading again what has not changed."""

import hashlib
import json
import os
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.protocol import digest
from toolchain.sources.cache import Cache, read_entry, write_whole

# A file's clock can be this coarse, so a younger file may yet change under the same stamp.
SETTLE_NS = 2 * 10**9
_CLUTTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "__pycache__", ".git"}


@dataclass(frozen=True)
class Content:
    sha256: str
    size: int
    links: tuple[Path, ...] = ()  # symbolic links that were followed


def is_clutter(name: str) -> bool:
    """What file managers and tools drop into a folder unasked."""
    return name.lower() in _CLUTTER or name.startswith("._")


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:  # noqa: PTH123
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_content(path: Path, cache: Cache, progress: Progress, label: str) -> Content:
    """A file's sha256, or for a folder the digest of its files' names and hashes."""
    started = time.time_ns()
    links: list[Path] = []
    is_folder = path.is_dir()
    files = dict(_walk(str(path), "", (path,), links)) if is_folder else {"": path.stat()}
    # The change time moves with every write, even one that restores the size and mtime.
    stamps = {
        name: f"{it.st_size}:{it.st_mtime_ns}:{it.st_ctime_ns}:{it.st_ino}"
        for name, it in files.items()
    }
    memo = cache.folder("hashes") / f"{digest(str(path))}.json"
    known = read_entry(memo)
    hashes = {
        name: entry[-64:]
        for name, stamp in stamps.items()
        if (entry := known.get(name, ""))[:-65] == stamp
    }
    if unread := [name for name in files if name not in hashes]:
        done, total = 0, sum(files[name].st_size for name in unread)
        with (progress if total > 2**28 else Progress()).step(f"hash {label}", "bytes") as update:
            for name in unread:
                hashes[name] = sha256_of(path / name)
                done += files[name].st_size
                update(done, total)
        settled = (name for name, it in files.items() if it.st_ctime_ns < started - SETTLE_NS)
        write_whole(memo, json.dumps({name: f"{stamps[name]}:{hashes[name]}" for name in settled}))
    size = sum(it.st_size for it in files.values())
    if not is_folder:
        return Content(hashes[""], size)
    listing = sorted((unicodedata.normalize("NFC", name), it) for name, it in hashes.items())
    return Content(digest(listing), size, tuple(links))


def _walk(
    folder: str, prefix: str, above: tuple[Path, ...], links: list[Path]
) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if is_clutter(entry.name):
            continue
        if entry.is_symlink():
            links.append(Path(entry.path))
        if entry.is_file():
            yield prefix + entry.name, entry.stat()
        elif not entry.is_dir():
            raise SourceError(f"{entry.path} is a broken link or not a file; mend or remove it")
        elif (real := Path(entry.path).resolve()) not in above:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real), links)
