"""The cache folder, and how entries get into it whole."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from toolchain.progress import Progress
from toolchain.recipe.load import user_path

DRAFT_PREFIX = ".ptebuild-"
LOG_SUFFIX = ".ptebuild.log"


@dataclass(frozen=True)
class Cache:
    root: Path

    @staticmethod
    def default() -> "Cache":
        chosen = os.environ.get("PTEBUILD_CACHE_DIR")
        return Cache((user_path(chosen) if chosen else user_cache_path("ptebuild")).resolve())

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return (self.root / name).resolve()

    @contextmanager
    def exclusive(self, name: str, progress: Progress) -> Iterator[None]:
        """Keep other processes from making the entry called `name` at the same time."""
        lock = FileLock(self.folder("mutexes") / name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with progress.step("wait for another ptebuild that shares this cache"):
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @property
    def has_other_users(self) -> bool:
        """For a caller that holds one scratch folder."""
        return len([*self.folder("tmp").glob("*.owner")]) > 1

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that ends with the block or, after `kill -9`, with the next use of the cache."""
        parent = self.folder("tmp")
        owner = FileLock(parent / f"{uuid.uuid4().hex[:12]}.owner")
        with FileLock(self.folder("mutexes") / "tmp"):
            for marker in parent.glob("*.owner"):
                with suppress(Timeout), FileLock(marker, blocking=False):
                    _remove_scratch(marker)
            owner.acquire()
        folder = Path(owner.lock_file).with_suffix("")
        try:
            folder.mkdir()
            yield folder
        finally:
            _remove_scratch(Path(owner.lock_file))
            owner.release()


def _remove_scratch(marker: Path) -> None:
    remove_tree(marker.with_suffix(""))
    with suppress(PermissionError):  # Windows keeps a locked file; the next sweep takes it
        marker.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def discard(entry: Path) -> None:
    """Renamed first, so that an interrupt leaves no half of an entry behind."""
    with suppress(FileNotFoundError):
        doomed = entry.rename(_draft_beside(entry))
        if doomed.is_dir() and not doomed.is_symlink():
            remove_tree(doomed)
        else:
            doomed.unlink()


def move_whole(source: Path, target: Path) -> None:
    """Also where a part of the cache is a link to another disk."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        draft = _draft_beside(target)
        try:
            shutil.copytree(source, draft, symlinks=True)
            draft.rename(target)
        finally:
            remove_tree(draft)


def _draft_beside(entry: Path) -> Path:
    return entry.with_name(DRAFT_PREFIX + uuid.uuid4().hex)


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old content or the new, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(text.encode())
        draft.replace(path)


def read_entry(path: Path) -> dict[str, Any]:
    """A JSON note in the cache. A missing or damaged one is empty, and gets made again."""
    with suppress(FileNotFoundError, ValueError):
        if isinstance(entry := json.loads(path.read_bytes()), dict):
            return entry
    return {}
