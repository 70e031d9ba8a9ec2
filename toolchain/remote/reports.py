"""Progress and errors on their way from the far end, with the near end's paths in them."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from toolchain import errors
from toolchain.errors import BuildError, Problem, PtebuildError, RecipeError
from toolchain.progress import Progress, Unit, Update
from toolchain.remote.wire import Channel, Message

_SECONDS_BETWEEN_UPDATES = 0.2
_ERRORS = {
    it.__name__: it
    for it in (errors.UsageError, errors.SourceError, errors.GateError, errors.VerificationError)
}


class Reporter(Progress):
    """At the far end."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers, self._near = channel, itertools.count(), dict[str, str]()

    def stands_for(self, far: Path, near: str) -> Path:
        self._near[str(far)] = near
        return far

    def worded(self, text: str) -> str:
        paths = "|".join(map(re.escape, sorted(self._near, key=len, reverse=True)))
        return re.sub(paths, lambda found: self._near[found[0]], text) if paths else text

    def described(self, error: PtebuildError | OSError) -> dict[str, Any]:
        if isinstance(error, OSError):
            return {"type": "OSError", "text": self.worded(f"{type(error).__name__}: {error}")}
        listed = error.problems if isinstance(error, RecipeError) else ()
        problems = [[self.worded(str(it.file)), it.line, self.worded(it.message)] for it in listed]
        return {"type": type(error).__name__, "text": self.worded(str(error)), "problems": problems}

    def note(self, text: str) -> None:
        self._send("note", text=self.worded(text))

    @contextmanager
    def step(self, label: str, unit: Unit = "samples") -> Iterator[Update]:
        number, last, is_done = next(self._numbers), 0.0, False

        def update(done: int, total: int | None) -> None:
            nonlocal last
            if done == total or time.monotonic() - last >= _SECONDS_BETWEEN_UPDATES:
                last = time.monotonic()
                self._send("update", step=number, done=done, total=total)

        self._send("begin", step=number, label=self.worded(label), unit=unit)
        try:
            yield update
            is_done = True
        finally:
            self._send("end", step=number, is_done=is_done)

    def _send(self, kind: str, **values: Any) -> None:
        with suppress(ConnectionAbortedError):  # cleaning up goes on with nobody to tell
            self._channel.send(kind, **values)


class Replay:
    """At the near end."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._steps: dict[int, tuple[AbstractContextManager[Update], Update]] = {}

    def show(self, message: Message) -> None:
        match message["kind"]:
            case "note":
                self._progress.note(message["text"])
            case "begin":
                step = self._progress.step(message["label"], message["unit"])
                self._steps[message["step"]] = step, step.__enter__()
            case "update" if message["step"] in self._steps:
                self._steps[message["step"]][1](message["done"], message["total"])
            case "end" if message["step"] in self._steps:
                self._end(message["step"], message["is_done"])

    def stop(self) -> None:
        for number in [*self._steps]:
            self._end(number, is_done=False)

    def _end(self, number: int, is_done: bool) -> None:
        stopped = None if is_done else BuildError("stopped")
        self._steps.pop(number)[0].__exit__(None if is_done else BuildError, stopped, None)


def error_from(message: Message, destination: str) -> PtebuildError:
    if message["type"] == "OSError":
        step = "Check that machine's disk and permissions."
        return BuildError(f"On {destination}: {message['text']}\n{step}")
    if problems := message["problems"]:
        return RecipeError(*(Problem(Path(file), line, text) for file, line, text in problems))
    return _ERRORS.get(message["type"], BuildError)(message["text"])
