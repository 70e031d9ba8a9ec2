"""Where local sources lie on this machine. The cache remembers that, since no output may say it."""

import json
from pathlib import Path

from toolchain.store.cache import Cache, read_entry, write_whole

_MOST_PLACES = 8


def known_places(cache: Cache, sha256: str) -> list[Path]:
    """The latest first. Each may have moved or changed since."""
    return [Path(it) for it in read_entry(_note(cache, sha256)).get("paths", [])]


def remember_place(cache: Cache, sha256: str, path: Path) -> None:
    paths = [*map(str, dict.fromkeys([path, *known_places(cache, sha256)]))]
    write_whole(_note(cache, sha256), json.dumps({"paths": paths[:_MOST_PLACES]}))


def _note(cache: Cache, sha256: str) -> Path:
    return cache.folder("places") / f"{sha256}.json"
