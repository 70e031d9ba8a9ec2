"""Stage results by key: plain files, checked by hash whenever they are read."""

import errno
import json
import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from toolchain.executors.base import PACKAGE
from toolchain.protocol import RESULT_FILE, digest
from toolchain.protocol.events import Usage
from toolchain.protocol.jobs import Job, StageName
from toolchain.store.cache import discard, move_whole, read_entry
from toolchain.store.hashing import sha256_of

_ENTRY_FILE, _JOURNAL_FILE = "entry.json", "journal"
_Values = TypeVar("_Values")


@cache
def worker_digest() -> str:
    """Of the worker's code, and of the variables that it runs under."""
    files = [
        PACKAGE / "executors/base.py",
        *(
            it
            for part in ("catalog", "protocol", "worker")
            for it in PACKAGE.glob(f"{part}/**/*.py")
        ),
    ]
    return digest({file.relative_to(PACKAGE).as_posix(): sha256_of(file) for file in files})


def stage_key(environment: str, stage: StageName, job: Job) -> str:
    return digest([environment, worker_digest(), stage, job])


@dataclass(frozen=True)
class StageResult(Generic[_Values]):
    """Its files are this build's own copies, so another build cannot change them."""

    work: Path
    hashes: dict[str, str]
    usage: Usage

    def name(self, file: str) -> str:
        return f"results/{self.hashes[file]}"

    def path(self, file: str) -> Path:
        return self.work / self.name(file)

    @cached_property
    def values(self) -> _Values:
        result: _Values = json.loads(self.path(RESULT_FILE).read_bytes())
        return result


def adopt(file: Path, work: Path) -> str:
    """Copy a file into the work folder under its hash, which is returned."""
    draft = work / "results" / uuid.uuid4().hex
    draft.parent.mkdir(exist_ok=True)
    shutil.copyfile(file, draft)
    sha256 = sha256_of(draft)
    draft.replace(draft.with_name(sha256))
    return sha256


@dataclass(frozen=True)
class StageStore:
    folder: Path
    work: Path

    def get(self, key: str) -> StageResult[Any] | None:
        """None for an entry that is missing or damaged."""
        entry = read_entry(self.folder / key / _ENTRY_FILE)
        if entry.pop("seal", None) != digest([key, entry]):
            return None
        with suppress(FileNotFoundError):
            files = (self.folder / key / Path(name).name for name in entry["files"])
            if {file.name: adopt(file, self.work) for file in files} == entry["files"]:
                os.utime(self.folder / key)  # `cache --trim` keeps what was used last
                return StageResult(self.work, entry["files"], entry["usage"])
        return None

    def lend_journal(self, key: str, place: Path, starts_anew: bool) -> None:
        """By a hard link, so that what the worker writes is kept however the build ends."""
        if starts_anew:
            discard(self.folder / key)
        with suppress(OSError):  # as between two disks; the stage then starts from the beginning
            (self.folder / key).mkdir(exist_ok=True)
            (self.folder / key / _JOURNAL_FILE).touch()
            place.hardlink_to(self.folder / key / _JOURNAL_FILE)

    def put(self, key: str, out: Path, usage: Usage) -> StageResult[Any]:
        hashes = {file.name: adopt(file, self.work) for file in sorted(out.iterdir())}
        entry = {"files": hashes, "usage": usage}
        (out / _ENTRY_FILE).write_text(json.dumps(entry | {"seal": digest([key, entry])}))
        discard(self.folder / key)
        try:
            move_whole(out, self.folder / key)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another build stored the same
                raise
        return StageResult(self.work, hashes, usage)
