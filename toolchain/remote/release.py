"""This very ptebuild, and its libraries for Linux, as two archives for the far end.

The libraries are fetched here, since a server's Python often has neither pip nor venv.
"""

import os
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement

from toolchain.errors import SourceError
from toolchain.executors.base import PACKAGE
from toolchain.protocol import digest
from toolchain.recipe.shipped import IMAGES, RECIPES
from toolchain.store.cache import DRAFT_PREFIX
from toolchain.store.hashing import hash_content
from toolchain.store.sources import SourceStore
from toolchain.store.uv import run_uv

_PLATFORM = "x86_64-manylinux_2_28"
LEAST_GLIBC = (2, 28)


@dataclass(frozen=True)
class Release:
    store: SourceStore
    python: str  # of the far end

    @property
    def names(self) -> list[str]:
        own = {name: sha256 for name, _, sha256 in self._own_files}
        return [f"code-{digest(own)[:24]}", f"libraries-{digest([self.python, _pins()])[:24]}"]

    def archive(self, name: str) -> Path:
        """It is kept, so that a broken transfer finds the same bytes again."""
        place = self.store.cache.folder("releases") / f"{name}.zip"
        with self.store.cache.exclusive(name, self.store.progress):
            if not place.exists():
                with self.store.cache.scratch() as scratch:
                    own = ((at, path) for at, path, _ in self._own_files)
                    draft = place.with_name(DRAFT_PREFIX + name)
                    with zipfile.ZipFile(
                        draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
                    ) as archive:
                        for at, path in (
                            own if name.startswith("code") else self._libraries(scratch)
                        ):
                            archive.write(path, at)
                    draft.replace(place)
        return place

    @cached_property
    def _own_files(self) -> list[tuple[str, Path, str]]:
        """As a wheel has them, each with its place here and its hash."""
        folders = {"toolchain": PACKAGE}
        folders |= {f"toolchain/shipped/{it.name}": it for it in (IMAGES, RECIPES)}
        found: dict[str, tuple[Path, str]] = {}
        for at, folder in folders.items():
            files = hash_content(folder, self.store.cache, self.store.progress, "ptebuild").files
            found |= {f"{at}/{name}": (folder / name, it) for name, it in files.items()}
        return [(name, *found[name]) for name in sorted(found)]

    def _libraries(self, scratch: Path) -> Iterator[tuple[str, Path]]:
        if self.store.offline:
            raise SourceError(
                "--offline, and the other machine lacks ptebuild. Build once without."
            )
        target, purpose = scratch / "libraries", "fetch ptebuild's libraries for Linux"
        wanted = ["--python-version", self.python, "--python-platform", _PLATFORM, *_pins()]
        with self.store.progress.step(purpose):
            options = ["--python", sys.executable, "--only-binary", ":all:", "--target"]
            run_uv(["install", *options, target, *wanted], scratch, purpose)
        for folder, _, names in os.walk(target):
            files = (Path(folder, it) for it in names)
            yield from ((it.relative_to(target).as_posix(), it) for it in files)


def _pins() -> list[str]:
    needed = (it for it in map(Requirement, requires("ptebuild") or ()) if not it.marker)
    return sorted(f"{it.name}=={version(it.name)}" for it in needed)
