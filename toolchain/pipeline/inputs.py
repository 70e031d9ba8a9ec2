"""A recipe's sources and code, laid out in the work folder under names made from their hashes."""

import os
import re
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from email.parser import BytesParser
from functools import cached_property, partial
from pathlib import Path

from toolchain.catalog.backends import sdks
from toolchain.environment.layers import Layers, layers_of
from toolchain.environment.prefix import Installer
from toolchain.environment.sdk import is_needed, link_sdk
from toolchain.errors import SourceError, UsageError
from toolchain.pipeline.repository_fit import files_in
from toolchain.recipe.code import UserCode
from toolchain.recipe.fields import KeyPath
from toolchain.recipe.loaders import lacks_normalize
from toolchain.recipe.lock import Lock
from toolchain.recipe.schema import Recipe
from toolchain.recipe.source import Source
from toolchain.store.hashing import link_covered_files
from toolchain.store.repository import fetch_files
from toolchain.store.sources import Fetched, SourceStore, missing_offline

_ARCHIVE_NAME = re.compile(
    # model_best.pth.tar is a checkpoint, by a habit from PyTorch's own examples.
    r"(?!.*\.(pth|pt|ckpt)\.tar$).*\.(zip|whl|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))",
    re.IGNORECASE,
)
_MOST_SINGLE_MOUNTS = 32


def is_an_archive(name: str) -> bool:
    return bool(_ARCHIVE_NAME.fullmatch(name))


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe
    lock: Lock
    code: dict[KeyPath, UserCode]
    paths: dict[str, Path]  # of the sources that are on this machine
    store: SourceStore

    def __post_init__(self) -> None:
        """The stages and the recorded recipe get the `normalize` that the lock has pinned."""
        data = self.recipe.data
        if self.lock.normalize and lacks_normalize(data.loader, data.args):
            args = data.args | {"normalize": self.lock.normalize.model_dump(mode="json")}
            recipe = self.recipe.model_copy(update={"data": data.model_copy(update={"args": args})})
            object.__setattr__(self, "recipe", recipe)

    @cached_property
    def layers(self) -> Layers:
        return layers_of(self.lock.environment, self.recipe.full_toolchain)

    @property
    def environment(self) -> str:
        """The digest of what the worker runs in."""
        return self.layers.digest

    def source(self, role: str) -> Source:
        return self.recipe.sources()[role][1]

    def name(self, role: str) -> str:
        """Where the worker finds a source. The file's own name counts only where code sees it."""
        name = f"inputs/{self.lock.sources[role].sha256}/{role}"
        is_seen = "." in role or (role == "data" and self._is_lone_file(role))
        return f"{name}-{self.source(role).file_name}" if is_seen else name

    def _is_lone_file(self, role: str) -> bool:
        """Checkpoints and .npz files are zips too, so the name has the first word."""
        name = self.source(role).file_name
        if (
            (role in self.paths and self.paths[role].is_dir())
            or role == "hub"
            or is_an_archive(name)
        ):
            return False
        return "." in name or role not in ("data", *sdks())

    def require_cached(self, roles: Collection[str], environment_is_ready: bool) -> None:
        """Under --offline, name all that is missing at once."""
        if not self.store.offline:
            return
        missing = [
            f"{role} ({self.source(role).origin})"
            for role in roles
            if role not in self.paths
            and not all(self.store.stored(role, it) for it in self._hashes(role))
        ]
        if not environment_is_ready:
            missing.append(f"the environment {self.lock.environment.digest[:24]}")
        if missing:
            raise SourceError(missing_offline(missing))

    def _is_a_repository(self, role: str) -> bool:
        return role == "hub" and role not in self.paths and bool(self.lock.hub_files)

    def _hashes(self, role: str) -> list[str]:
        if self._is_a_repository(role):
            return [file.sha256 for file in self.lock.hub_files.values()]
        return [self.lock.sources[role].sha256]

    def _repository_files(self, names: Iterable[str]) -> dict[str, Path]:
        model, wanted = self.recipe.model, {it: self.lock.hub_files[it] for it in names}
        revisions = [str(self.lock.sources["hub"].version), model.revision or "main"]
        files = fetch_files(str(model.hub), revisions, wanted, self.store)
        return {name: it.path for name, it in files.items()}

    def _repository(self) -> Fetched:
        """A folder of links to the downloads."""
        files = self._repository_files(self.lock.hub_files)
        return self.store.linked("hub", self.lock.sources["hub"].sha256, files)

    def repository_at_hand(self) -> dict[str, Path] | None:
        """Its config and whichever files need no download. None if --offline hides the config."""
        store, pinned = self.store, self.lock.hub_files
        if not self._is_a_repository("hub"):
            is_here = "hub" in self.paths or store.stored("hub", self.lock.sources["hub"].sha256)
            return files_in(self.fetch("hub").path) if is_here or not store.offline else None
        names = {name for name, it in pinned.items() if store.stored("hub", it.sha256)}
        if store.offline and "config.json" not in names:
            return None
        return self._repository_files(sorted(names | (pinned.keys() & {"config.json"})))

    def download(self, role: str) -> Fetched:
        locked = self.lock.sources[role]
        if self._is_a_repository(role):
            return self._repository()
        if role in self.paths:
            return self.store.local(role, self.paths[role], locked.sha256)
        return self.store.remote(role, self.source(role), locked.sha256, locked.size)

    def fetch(self, role: str) -> Fetched:
        from toolchain.store.unpack import is_archive

        found = self.download(role)
        if found.path.is_dir() or role == "executorch":
            return found
        is_named_so = is_an_archive(self.source(role).file_name)
        if sdk := sdks().get(role):
            return self.store.unpacked(role, found, partial(is_needed, sdk))
        if is_named_so or (not self._is_lone_file(role) and is_archive(found.path)):
            return self.store.unpacked(role, found)
        return found

    def installer(self, scratch: Path) -> Installer:
        own = self.download("executorch") if "executorch" in self.lock.sources else None
        wheel = named_wheel(own.path, scratch) if own else None
        return Installer(self.layers, self.store, self.recipe.toolchain.indexes, wheel)

    def lay_out(self, roles: Collection[str], work: Path) -> "LaidOut":
        readable, fetched = [], {}
        for role in roles:
            if role == "executorch":
                continue
            found = fetched[role] = self.fetch(role)
            readable += [found.path, *_link_targets(found)]
            if sdk := sdks().get(role):
                link_sdk(sdk, found.path, work / role)
                continue
            link = work / self.name(role)
            if role == "data" and found.path.is_file():
                link /= self.source(role).file_name
            link.parent.mkdir(parents=True, exist_ok=True)
            # All that an archive holds is under its hash, but a folder's hash skips some files.
            if found.content.listing.has_more and not found.is_unpacked:
                link_covered_files(found.path, found.content.listing, link)
                readable.append(link)
            else:
                link.symlink_to(found.path)
        for code in self.code.values():
            code.write_into(work / "code" / code.sha256)
        return LaidOut(readable, fetched, self.store)


@dataclass(frozen=True)
class LaidOut:
    readable: list[Path]  # what the worker reads, and must not write to
    sources: dict[str, Fetched]
    store: SourceStore

    def require_unchanged(self) -> None:
        for role, found in self.sources.items():
            self.store.require_unchanged(role, found)


def _link_targets(found: Fetched) -> set[Path]:
    """Each step of the links that lead out of a folder, as Hugging Face's cache and DVC make."""
    targets = set()
    for link in found.content.listing.links:
        while link.is_symlink():
            link = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
            if not link.is_relative_to(found.path):
                targets.add(link)
    if len(targets) > _MOST_SINGLE_MOUNTS:
        targets = {target if target.is_dir() else target.parent for target in targets}
    return {target for target in targets if not any(above in targets for above in target.parents)}


def named_wheel(file: Path, scratch: Path) -> Path:
    """A link to a wheel under the name that installers insist on, which the store has dropped."""
    try:
        with zipfile.ZipFile(file) as wheel:
            pattern = re.compile(r"(executorch-[\w.+!]+)\.dist-info/WHEEL")
            (info,) = filter(None, map(pattern.fullmatch, wheel.namelist()))
            tag = BytesParser().parsebytes(wheel.read(info[0]))["Tag"]
    except (zipfile.BadZipFile, ValueError, IsADirectoryError) as error:
        raise UsageError(
            f"`toolchain.executorch` is not a wheel of executorch ({type(error).__name__}: "
            f"{error}). Point it at a file such as executorch-1.6.0-cp312-...-x86_64.whl."
        ) from error
    link = scratch / Path(f"{info[1]}-{tag}.whl").name
    link.symlink_to(file)
    return link
