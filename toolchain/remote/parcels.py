"""A file or a folder of the near end, and its copy in the far end's cache."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from toolchain.errors import SourceError
from toolchain.protocol import digest
from toolchain.remote.files import receive_files, send_files
from toolchain.remote.wire import Channel, Message
from toolchain.store.cache import DRAFT_PREFIX, discard, remove_tree
from toolchain.store.hashing import folder_digest, hash_content, sha256_of
from toolchain.store.sources import SourceStore


@dataclass(frozen=True)
class Parcel:
    role: str
    path: Path
    files: dict[str, str]  # each one's hash. A lone file has no name here.
    empty_folders: list[str]

    @classmethod
    def of(
        cls, role: str, path: Path, store: SourceStore, keep: Callable[[str], bool] = lambda _: True
    ) -> Self:
        content = hash_content(path, store.cache, store.progress, role)
        files = {name: it for name, it in content.files.items() if keep(name)}
        return cls(role, path, files, content.listing.empty)

    @property
    def label(self) -> Message:
        """All that the far end needs if it has the copy already."""
        sha256 = self.files.get("") or folder_digest(self.files, self.empty_folders)
        name = self.path.resolve().name
        return {"role": self.role, "near": str(self.path), "name": name, "sha256": sha256}

    def send(self, channel: Channel, store: SourceStore) -> None:
        channel.send("listing", files=self.files, empty_folders=self.empty_folders)
        step = partial(store.progress.step, f"upload {self.role}", "bytes")
        by_hash = {it: self.path / name for name, it in self.files.items()}
        if changed := send_files(channel, by_hash, step):
            raise SourceError(
                f"{self.role}: {changed[0]} changed while it was sent. Build again once nothing "
                "writes to it, or build from a copy."
            )


def copy_of(label: Message, channel: Channel, store: SourceStore) -> Path:
    """Under the original's name. It is checked each time, and sent again if it is damaged."""
    uploads = store.cache.folder("uploads")
    uploads.chmod(0o700)  # other people may have accounts here
    holder = uploads / f"{digest([label['sha256'], label['name']])}.copy"
    place: Path = holder / label["name"]

    def is_whole() -> bool:
        found = place.exists() and hash_content(place, store.cache, store.progress, label["role"])
        return bool(found and found.sha256 == label["sha256"])

    for is_second_try in (False, True):
        with store.cache.exclusive("uploads", store.progress):
            if is_whole():
                return place
        channel.send("send", role=label["role"])
        listing, offer = channel.receive("listing"), channel.receive("offer")
        for file in (uploads / it for it in offer["sizes"] if is_second_try):
            if file.exists() and sha256_of(file) != file.name:
                file.unlink()
        if not receive_files(channel, offer, uploads, uploads):
            break
        with store.cache.exclusive("uploads", store.progress):
            if not is_whole():
                _assemble(holder, label["name"], listing, may_link=not store.cache.has_other_users)
            if is_whole():
                return place
    raise SourceError(f"{label['role']}: {label['near']} did not arrive whole. Build again.")


def _assemble(holder: Path, name: str, listing: Message, may_link: bool) -> None:
    """A new link changes a file's stamp, which would stop a build that is reading it."""
    discard(holder)
    remove_tree(draft := holder.with_name(DRAFT_PREFIX + holder.name))
    for folder in [] if "" in listing["files"] else ["", *listing["empty_folders"]]:
        (draft / name / folder).mkdir(parents=True, exist_ok=True)
    for inside, sha256 in listing["files"].items():
        (file := draft / name / inside).parent.mkdir(parents=True, exist_ok=True)
        try:
            (os.link if may_link else shutil.copyfile)(holder.with_name(sha256), file)
        except OSError:  # such as too many links to one file
            shutil.copyfile(holder.with_name(sha256), file)
    draft.rename(holder)
