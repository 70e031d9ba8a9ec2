"""`ptebuild cache`: what the cache holds, and clearing parts of it."""

from collections.abc import Sequence
from pathlib import Path

from toolchain.backends import sdks
from toolchain.errors import UsageError
from toolchain.recipe.spelling import unknown
from toolchain.sources.cache import Cache

PARTS = ("downloads", "unpacked", *sdks(), "environments", "stages", "hashes", "logs")


def cache_sizes(cache: Cache) -> dict[str, int]:
    return {part: _size(cache.root / part) for part in PARTS}


def _size(entry: Path) -> int:
    files = entry.rglob("*") if entry.is_dir() else filter(Path.exists, [entry])
    return sum(file.lstat().st_size for file in files)


def trim_cache(cache: Cache, size: int) -> None:
    """Cut `stages` and `downloads` to `size` each, keeping what was used or fetched last."""
    with cache.scratch() as scratch:
        for part in ("stages", "downloads"):
            entries = (it for it in cache.folder(part).iterdir() if it.name != "partial")
            kept = 0
            for entry in sorted(entries, key=lambda it: it.stat().st_mtime_ns, reverse=True):
                if kept + (own := _size(entry)) <= size:
                    kept += own
                else:
                    entry.rename(scratch / f"{part}-{entry.name}")


def clear_cache(cache: Cache, parts: Sequence[str]) -> None:
    valid = (*PARTS, "images", "all")
    for part in parts:
        if part not in valid:
            raise UsageError(unknown("part of the cache", part, valid))
    with cache.scratch() as scratch:
        # Moved first, so that an interrupt leaves no half of an entry behind.
        for part in PARTS:
            if part in parts or "all" in parts:
                cache.folder(part).rename(scratch / part)
    if "images" in parts:
        from toolchain.executors.container import remove_images

        remove_images()
