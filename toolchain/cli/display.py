"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from toolchain.cli.console import plain, tell
from toolchain.progress import Progress, Unit, Update
from toolchain.recipe.units import format_size

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 15


def _amount(done: int, total: int | None, unit: Unit) -> str:
    shown = format_size if unit == "bytes" else str
    return shown(done) + (f" of {shown(total)}" if total else "")


class Display(Progress):
    def __init__(self) -> None:
        self._guard = threading.RLock()
        self._bars: rich.progress.Progress | None = None

    def note(self, text: str) -> None:
        with self._guard:
            tell(text)

    @contextmanager
    def step(self, label: str, unit: Unit = "samples") -> Iterator[Update]:
        started, ending = time.monotonic(), "stopped"
        try:
            with (self._bar if sys.stderr.isatty() else self._lines)(label, unit) as update:
                yield update
            ending = "done"
        finally:
            self.note(f"{label}: {ending} after {time.monotonic() - started:.1f} s")

    @contextmanager
    def _lines(self, label: str, unit: Unit) -> Iterator[Update]:
        last = time.monotonic()

        def update(done: int, total: int | None) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.note(f"{label}: {_amount(done, total, unit)}")

        self.note(f"{label} ...")
        yield update

    @contextmanager
    def _bar(self, label: str, unit: Unit) -> Iterator[Update]:
        with self._guard:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(plain(label), total=None, amount="")
        try:
            yield lambda done, total: bars.update(
                task, completed=done, total=total, amount=_amount(done, total, unit)
            )
        finally:
            with self._guard:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


def _start_bars() -> "rich.progress.Progress":
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bars.start()
    return bars
