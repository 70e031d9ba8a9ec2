"""`ptebuild cache`: what the cache holds, and clearing parts of it."""

from collections.abc import Sequence

from toolchain.errors import UsageError
from toolchain.recipe.spelling import unknown
from toolchain.sources.cache import Cache

PARTS = ("downloads", "unpacked", "qnn", "environments", "stages", "hashes", "logs")


def cache_sizes(cache: Cache) -> dict[str, int]:
    return {
        part: sum(it.lstat().st_size for it in (cache.root / part).rglob("*")) for part in PARTS
    }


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
