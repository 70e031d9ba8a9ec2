"""Getting a source onto this machine, checked against its hash."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from toolchain.catalog.backends import sdks
from toolchain.catalog.toolchains import DEFAULT_PYTHON
from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.recipe.source import Source
from toolchain.store.cache import Cache, discard, move_whole, read_entry, write_whole
from toolchain.store.hashing import Content, hash_content


@dataclass(frozen=True)
class Fetched:
    path: Path
    content: Content
    is_unpacked: bool = False


@dataclass(frozen=True)
class SourceStore:
    cache: Cache
    progress: Progress
    offline: bool = False

    def local(self, role: str, path: Path, sha256: str | None) -> Fetched:
        content = hash_content(path, self.cache, self.progress, role)
        if sha256 and content.sha256 != sha256:
            raise SourceError(
                f"{role}: {path} is not what was pinned. Restore it, or correct the pin.\n"
                f"  expected sha256 {sha256}\n  found    sha256 {content.sha256}"
            )
        return Fetched(path, content)

    def stored(self, role: str, sha256: str) -> Fetched | None:
        path = self._folder(role, "downloads") / sha256
        if not path.is_file():
            return None
        content = hash_content(path, self.cache, self.progress, role)
        if content.sha256 == sha256:
            return Fetched(path, content)
        self.progress.note(f"The cached copy of {role} is damaged, and has to be fetched again.")
        path.unlink(missing_ok=True)
        return None

    def remote(self, role: str, source: Source, sha256: str | None, size: int | None) -> Fetched:
        if sha256 and (found := self.stored(role, sha256)):
            return found
        if self.offline:
            raise SourceError(missing_offline([f"{role} ({source.origin})"]))
        from toolchain.store.download import download

        urls = source.url
        if not urls:
            url, sha256, size = self.find_on_index(source, sha256)
            urls = [url]
        if sdk := sdks().get(role):
            self.progress.note(sdk.licence_notice)
        path = download(
            urls,
            self._folder(role, "downloads"),
            sha256=sha256,
            size=size,
            label=f"download {role}",
            progress=self.progress,
        )
        return Fetched(path, Content(path.name, path.stat().st_size))

    def find_on_index(
        self, source: Source, sha256: str | None
    ) -> tuple[str, str | None, int | None]:
        """The URL, hash and size of a `pypi` source."""
        from toolchain.store.uv import package_files, resolve_packages

        if self.offline:
            raise SourceError(missing_offline([f"the hash of {source.pypi}"]))
        with self.cache.scratch() as scratch:
            (package,) = resolve_packages([str(source.pypi)], DEFAULT_PYTHON, scratch, "--no-deps")
        files = package_files(package)
        offered = [file.get("hashes", {}).get("sha256") for file in files]
        for file, stated in zip(files, offered, strict=True):
            if "url" in file and (not sha256 or stated in (sha256, None)):
                return file["url"], sha256 or stated, file.get("size")
        raise SourceError(
            f"The index has no file of {source.pypi} with the pinned hash. Correct the pin.\n"
            f"  expected sha256 {sha256}\n  found    sha256 {', '.join(map(str, offered))}"
        )

    def unpacked(
        self,
        role: str,
        archive: Fetched,
        keep: Callable[[str], bool] | None = None,
        part: str = "part",
    ) -> Fetched:
        """The archive's tree, or the `part` that is kept. One that has changed is made again."""
        from toolchain.store.unpack import unpack

        name = archive.content.sha256 + (f"-{part}" if keep else "")
        folder = self._folder(role, "unpacked") / name
        note = folder.with_suffix(".json")
        with self.cache.exclusive(name, self.progress):
            tree = self._tree(folder, role)
            if not tree or tree.sha256 != read_entry(note).get("tree"):
                discard(folder)
                with self.cache.scratch() as scratch:
                    draft, label = scratch / "tree", f"unpack {role}"
                    unpack(archive.path, draft, label=label, progress=self.progress, keep=keep)
                    self.require_unchanged(role, archive)
                    move_whole(draft, folder)
                tree = hash_content(folder, self.cache, self.progress, role)
                write_whole(note, json.dumps({"tree": tree.sha256}))
        return Fetched(folder, tree, is_unpacked=True)

    def linked(self, role: str, sha256: str, files: Mapping[str, Path]) -> Fetched:
        """A folder whose hash is `sha256`, with a link to each of these downloads."""
        folder = self._folder(role, "unpacked") / sha256
        with self.cache.exclusive(sha256, self.progress):
            if not (tree := self._tree(folder, role)) or tree.sha256 != sha256:
                discard(folder)
                with self.cache.scratch() as scratch:
                    for name, file in files.items():
                        (scratch / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
                        (scratch / "tree" / name).symlink_to(file)
                    move_whole(scratch / "tree", folder)
                tree = hash_content(folder, self.cache, self.progress, role)
        return Fetched(folder, tree, is_unpacked=True)

    def _tree(self, folder: Path, role: str) -> Content | None:
        try:
            return hash_content(folder, self.cache, self.progress, role)
        except (SourceError, FileNotFoundError):  # gone, or with a link whose file was deleted
            return None

    def require_unchanged(self, role: str, earlier: Fetched) -> None:
        """What was made from a source may be kept only if the source is as it was when hashed."""
        before, now = earlier.content, self._tree(earlier.path, role)
        if not now or now.sha256 != before.sha256 or before.stamp not in (now.stamp, None):
            raise SourceError(
                f"{role}: {earlier.path} changed during the build, so nothing that was made from "
                "it is kept. Build again once nothing writes to it, or build from a copy."
            )

    def _folder(self, role: str, part: str) -> Path:
        # An SDK stands apart, so that a shared cache can leave it out.
        return self.cache.folder(f"{role}/{part}" if role in sdks() else part)


def missing_offline(missing: list[str]) -> str:
    listed = "".join(f"\n  {item}" for item in missing)
    return f"--offline, and the cache lacks:{listed}\nRun `ptebuild fetch` with a network first."
