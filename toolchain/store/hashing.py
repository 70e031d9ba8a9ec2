"""Hashing a file or a folder, without reading again what has not changed."""

import hashlib
import json
import os
import time
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from toolchain.clutter import is_clutter
from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.protocol import digest
from toolchain.store.cache import Cache, read_entry, write_whole

# A file's clock can be this coarse, so a younger file may yet change under the same stamp.
SETTLE_NS = 2 * 10**9


@dataclass
class Listing:
    """What a folder's hash covers, by name relative to the folder."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    folders: dict[str, os.stat_result] = field(default_factory=dict)  # each ends in a slash
    empty: list[str] = field(default_factory=list)
    links: list[Path] = field(default_factory=list)  # symbolic links that were followed
    has_more: bool = False  # than the hash covers


@dataclass(frozen=True)
class Content:
    sha256: str
    size: int
    stamp: str | None = None  # moves with every write, even one that is undone again
    listing: Listing = field(default_factory=Listing)
    files: dict[str, str] = field(default_factory=dict)  # their hashes; a lone file's name is ""


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:  # noqa: PTH123
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_content(path: Path, cache: Cache, progress: Progress, label: str) -> Content:
    """A file's sha256, or the digest of a folder's files and of its empty folders."""
    started, listing = time.time_ns(), Listing()
    if is_folder := path.is_dir():
        _walk(str(path), "", (path.resolve(),), listing)
    files = listing.files if is_folder else {"": path.stat()}
    stamps = {name: _stamp(it) for name, it in files.items()}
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
    stamp = digest(stamps | {name: _stamp(it) for name, it in listing.folders.items()})
    if not is_folder:
        return Content(hashes[""], size, stamp, files=hashes)
    return Content(folder_digest(hashes, listing.empty), size, stamp, listing, hashes)


def folder_digest(hashes: dict[str, str], empty_folders: list[str]) -> str:
    entries = hashes | dict.fromkeys(empty_folders, "")
    return digest(sorted((unicodedata.normalize("NFC", name), it) for name, it in entries.items()))


def _stamp(status: os.stat_result) -> str:
    """The change time moves with every write, even one that restores the size and mtime."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _walk(folder: str, prefix: str, above: tuple[Path, ...], listing: Listing) -> None:
    listing.folders[prefix] = Path(folder).stat()
    with os.scandir(folder) as scan:
        entries = list(scan)
    covered = [it for it in entries if not is_clutter(it.name) and not _leads_back(it, above)]
    listing.has_more |= len(covered) < len(entries)
    if prefix and not covered:
        listing.empty.append(prefix)
    for entry in covered:
        if entry.is_symlink():
            listing.links.append(Path(entry.path))
        if os.path.isfile(entry):  # noqa: PTH113
            listing.files[prefix + entry.name] = entry.stat()
        elif Path(entry).is_dir():
            _walk(entry.path, f"{prefix}{entry.name}/", (*above, Path(entry).resolve()), listing)
        else:
            raise SourceError(f"{entry.path} is a broken link or not a file; mend or remove it")


def _leads_back(entry: os.DirEntry[str], above: tuple[Path, ...]) -> bool:
    """Such as `up -> ..`, behind which lie the folder itself, its lock and the output."""
    if not (entry.is_symlink() and Path(entry).is_dir()):
        return False
    return any(folder.is_relative_to(Path(entry).resolve()) for folder in above)


def link_covered_files(folder: Path, listing: Listing, view: Path) -> None:
    """Make `view` a folder that holds just what the hash covers."""
    for name in listing.folders:
        (view / name).mkdir(parents=True)
    for name in listing.files:
        (view / name).symlink_to(folder / name)
