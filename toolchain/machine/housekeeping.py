"""`ptebuild cache`: what the cache holds, and clearing parts of it.

The cache's folder may be one that also holds the user's own files, so only entries with names of
ptebuild's making are counted or removed.
"""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toolchain.catalog.backends import sdks
from toolchain.errors import UsageError
from toolchain.recipe.spelling import unknown
from toolchain.store.cache import DRAFT_PREFIX, LOG_SUFFIX, Cache, discard

PARTS = (
    "downloads",
    "unpacked",
    *sdks(),
    "environments",
    "stages",
    "uploads",
    "releases",
    "hashes",
    "places",
    "reports",
    "logs",
)
_SHA256 = "[0-9a-f]{64}"
_NAMES = {
    "downloads": _SHA256,
    "downloads/partial": rf"(url-)?{_SHA256}\.(part|origin|done|[0-9a-f]{{8}}\.part)",
    "unpacked": rf"{_SHA256}(-part|-arm64-v8a|-x86_64)?(\.json)?",
    "environments": "(toolchain-|packages-)?[0-9a-f]{24}",
    "stages": _SHA256,
    "uploads": rf"{_SHA256}(\.copy|(\.[0-9a-f]{{8}})?\.part)?",
    "releases": rf"(code|libraries)-[0-9a-f]{{24}}(\.zip)?|{_SHA256}\.part",
    "hashes": rf"{_SHA256}\.json",
    "places": rf"{_SHA256}\.json",
    "reports": r".+-[0-9a-f]{8}\.ptebuild",
    "logs": rf".+{re.escape(LOG_SUFFIX)}",
}


def _entries(cache: Cache, part: str) -> list[Path]:
    if part in sdks():
        return [it for own in ("downloads", "unpacked") for it in _named(cache.root / part, own)]
    found = _named(cache.root, part)
    if part == "logs":  # as 0.1.0 named them
        built = (file.with_suffix(".log").name for file in cache.root.glob("history/*.json"))
        found += filter(_is_a_workers_log, (cache.root / part / name for name in built))
    return found


def _named(root: Path, part: str) -> list[Path]:
    return [
        entry
        for folder, pattern in _NAMES.items()
        if folder.partition("/")[0] == part
        for entry in (root / folder).glob("*")
        if re.fullmatch(pattern, entry.name) or _is_abandoned(entry)
    ]


def _is_abandoned(entry: Path) -> bool:
    """A draft that a running build is still writing stays."""
    return entry.name.startswith(DRAFT_PREFIX) and time.time_ns() - _last_use(entry) > 3600 * 10**9


def _is_a_workers_log(file: Path) -> bool:
    return file.is_file() and bool(re.search(rb"(?m)^task 1: ", file.read_bytes()))


def cache_sizes(cache: Cache) -> dict[str, int]:
    return {part: sum(map(_size, _entries(cache, part))) for part in PARTS}


def _size(entry: Path) -> int:
    with suppress(FileNotFoundError):  # a build may be replacing it
        return sum(
            file.lstat().st_size for file in (entry.rglob("*") if entry.is_dir() else [entry])
        )
    return 0


def _last_use(entry: Path) -> int:
    with suppress(FileNotFoundError):
        return entry.stat().st_mtime_ns
    return 0


def trim_cache(cache: Cache, size: int) -> None:
    """Cut `stages` and `downloads` to `size` each, keeping what was used or fetched last."""
    for part in ("stages", "downloads"):
        entries = (it for it in _entries(cache, part) if re.fullmatch(_NAMES[part], it.name))
        kept = 0
        for entry in sorted(entries, key=_last_use, reverse=True):
            if entry.parent.name != part:  # a download that is under way
                continue
            if kept + (own := _size(entry)) <= size:
                kept += own
            else:
                discard(entry)


def clear_cache(cache: Cache, parts: Sequence[str]) -> None:
    valid = (*PARTS, "images", "all")
    for part in parts:
        if part not in valid:
            raise UsageError(unknown("part of the cache", part, valid))
    for part in PARTS:
        for entry in _entries(cache, part) if part in parts or "all" in parts else ():
            discard(entry)
    if "images" in parts:
        from toolchain.executors.images import remove_images

        remove_images()
