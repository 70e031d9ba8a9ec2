"""Sending files by their hashes: only what is missing goes, and a broken transfer resumes.

This runs at the far end before anything is installed, so it imports only Python's own modules.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from .wire import Channel, Message

Step = Callable[[], AbstractContextManager[Callable[[int, int], None]]]
_PIECE = 1 << 18


def _unseen() -> AbstractContextManager[Callable[[int, int], None]]:
    return nullcontext(lambda done, total: None)


def send_files(channel: Channel, files: Mapping[str, Path], step: Step = _unseen) -> list[Path]:
    """Returns those that arrived with another hash than their key."""
    sizes = {sha256: path.stat().st_size for sha256, path in files.items()}
    channel.send("offer", sizes=sizes)
    while starts := (answer := channel.receive("want"))["starts"]:
        done, total = sum(starts.values()), sum(sizes[it] for it in starts)
        with step() as update:
            for sha256, start in starts.items():
                with files[sha256].open("rb") as file:
                    file.seek(start)
                    while piece := file.read(_PIECE):
                        channel.send("piece", piece)
                        update(done := done + len(piece), total)
                channel.send("piece")
    return [files[it] for it in answer["wrong"]]


def receive_files(
    channel: Channel, offer: Message, folder: Path, partials: Path, step: Step = _unseen
) -> bool:
    """Into `folder`, each under its hash. Returns whether they are all there."""
    sizes: dict[str, int] = offer["sizes"]
    if not all(re.fullmatch("[0-9a-f]{64}", it) for it in sizes):
        raise ConnectionAbortedError
    missing = [it for it in sizes if not (folder / it).is_file()]
    for _ in range(2):  # a part from before may be damaged
        if missing:
            with _claimed(partials, missing) as parts, step() as update:
                starts = {sha256: _size_of(it) for sha256, it in parts.items()}
                done, total = sum(starts.values()), sum(sizes[it] for it in starts)
                channel.send("want", starts=starts)
                for sha256, part in parts.items():
                    for count in _receive(channel, part, folder / sha256):
                        update(done := done + count, total)
            missing = [it for it in missing if not (folder / it).is_file()]
    channel.send("want", starts={}, wrong=missing)
    return not missing


def _receive(channel: Channel, part: Path, place: Path) -> Iterator[int]:
    with part.open("a+b") as file:
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        while piece := channel.receive("piece")["content"]:
            file.write(piece)
            digest.update(piece)
            yield len(piece)
    if digest.hexdigest() == place.name and not place.exists():
        part.replace(place)
    else:
        part.unlink()


@contextmanager
def _claimed(partials: Path, hashes: list[str]) -> Iterator[dict[str, Path]]:
    """A part has another name while it grows, so two builds never write into one."""
    own = uuid.uuid4().hex[:8]
    parts = {it: partials / f"{it}.{own}.part" for it in hashes}
    try:
        for sha256, part in parts.items():
            with suppress(FileNotFoundError):
                (partials / f"{sha256}.part").replace(part)
        yield parts
    finally:
        for sha256, part in parts.items():
            with suppress(FileNotFoundError):
                part.replace(partials / f"{sha256}.part")


def _size_of(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
