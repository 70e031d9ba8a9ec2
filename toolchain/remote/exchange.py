"""One job as the near end sees it: what the far end asks for, shows and sends back."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from toolchain.errors import VerificationError
from toolchain.remote.files import receive_files
from toolchain.remote.parcels import Parcel
from toolchain.remote.reports import Replay, error_from
from toolchain.remote.wire import Channel, Message
from toolchain.store.hashing import hash_content
from toolchain.store.sources import SourceStore


@dataclass(frozen=True)
class Exchange:
    destination: str
    store: SourceStore
    scratch: Path  # what comes back lands here
    parcels: list[Parcel]
    on_lock: Callable[[Path], None] = lambda file: None
    at_hand: Iterable[Path] = field(default=())  # folders whose files need not come again

    def result(self, channel: Channel, job: Message) -> Any:
        replay = Replay(self.store.progress)
        channel.on_other = partial(self._answer, channel, replay)
        try:
            channel.send("job", **job, parcels=[it.label for it in self.parcels])
            return channel.receive("result")["value"]
        finally:
            replay.stop()

    def _answer(self, channel: Channel, replay: Replay, message: Message) -> None:
        match message["kind"]:
            case "error":
                raise error_from(message, self.destination)
            case "send":
                for parcel in (it for it in self.parcels if it.role == message["role"]):
                    parcel.send(channel, self.store)
            case "lock":
                (file := self.scratch / "arrived.lock").write_bytes(message["content"])
                self.on_lock(file)
            case "files":
                self._take(channel, message["hashes"])
            case _:
                replay.show(message)

    def _take(self, channel: Channel, hashes: dict[str, str]) -> None:
        offer, store = channel.receive("offer"), self.store
        if not all(map(_stays_inside, hashes)) or not {*hashes.values()} <= offer["sizes"].keys():
            raise self._refusal()
        (arrived := self.scratch / "by hash").mkdir()
        for folder in filter(Path.is_dir, self.at_hand):
            for name, sha256 in hash_content(folder, store.cache, store.progress, "").files.items():
                if sha256 in offer["sizes"]:
                    shutil.copyfile(folder / name, arrived / sha256)
        step = partial(store.progress.step, f"download from {self.destination}", "bytes")
        if not receive_files(
            channel, offer, arrived, store.cache.folder("downloads/partial"), step
        ):
            raise self._refusal()
        placed: dict[str, Path] = {}
        for name, sha256 in hashes.items():
            (file := self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            if sha256 in placed:
                shutil.copyfile(placed[sha256], file)
            else:
                placed[sha256] = (arrived / sha256).replace(file)

    def _refusal(self) -> VerificationError:
        return VerificationError(
            f"What {self.destination} sent is damaged, so nothing was replaced. Check that machine."
        )


def _stays_inside(name: str) -> bool:
    return all(
        not (it.anchor or ".." in it.parts) for it in (PurePosixPath(name), PureWindowsPath(name))
    )
