"""What a task's processes tell the supervisor."""

import faulthandler
import os
import signal
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from toolchain.worker.process.json_lines import write_line
from toolchain.worker.process.system import open_file_count

# Many processes share the pipe, and only a write of up to 4,096 bytes stays in one piece.
_MAX_TEXT = 300


class Message(TypedDict):
    task: int
    pid: int
    kind: Literal["started", "sample", "warning", "growth", "progress", "ended", "died"]
    open_files: NotRequired[int]
    text: NotRequired[str | None]
    done: NotRequired[int]
    total: NotRequired[int]
    status: NotRequired[int]


def dump_stacks_on_request(stacks: Path) -> None:
    """On a crash or SIGUSR1, write every thread's stack where the watchdog looks for it."""
    file = os.open(stacks / str(os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    faulthandler.enable(file)
    faulthandler.register(signal.SIGUSR1, file)


class Messenger:
    def __init__(self, descriptor: int, task: int) -> None:
        self._descriptor = descriptor
        self._task = task
        self._standing: tuple[int, int] | None = None
        self.current_sample: str | None = None

    def _send(self, kind: str, **fields: object) -> None:
        write_line(
            self._descriptor, {"task": self._task, "pid": os.getpid(), "kind": kind} | fields
        )

    def started(self) -> None:
        self._send("started", open_files=open_file_count(os.getpid()))

    def sample(self, name: str | None) -> None:
        self.current_sample = name
        self._send("sample", text=name and name[:_MAX_TEXT])

    def warning(self, text: str) -> None:
        self._send("warning", text=text[:_MAX_TEXT])

    def growth(self, text: str | None) -> None:
        self._send("growth", text=text)

    def progress(self, done: int, total: int) -> None:
        done, total = self._standing or (done, total)
        self._send("progress", done=done, total=total, open_files=open_file_count(os.getpid()))

    def standing_at(self, done: int, total: int) -> "Messenger":
        """For one step of many. Whatever progress it reports shows as this."""
        step = Messenger(self._descriptor, self._task)
        step._standing = (done, total)
        return step

    def ended(self) -> None:
        self._send("ended")

    def died(self, pid: int, status: int) -> None:
        self._send("died", pid=pid, status=status)
