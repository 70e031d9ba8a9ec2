"""Reading what a native library prints, which goes past Python's streams."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LINES_BEFORE_A_CRASH = 40


@contextmanager
def held_errors(noise: re.Pattern[str]) -> Iterator[list[str]]:
    """Afterwards the list has each line of standard error, and the log all that are not noise."""
    lines: list[str] = []
    file = _file_of(os.getpid())
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with file.open("wb") as held:
            os.dup2(held.fileno(), 2)
        yield lines
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
        lines += _taken_from(file)
        sys.stderr.writelines(line for line in lines if not noise.match(line))


def log_last_words(pid: int) -> None:
    """Of a process that died while its output was held."""
    if (file := _file_of(pid)).exists():
        sys.stderr.writelines(_taken_from(file)[-_LINES_BEFORE_A_CRASH:])


def _file_of(pid: int) -> Path:
    return Path(tempfile.gettempdir(), f"held-{pid}.log")


def _taken_from(file: Path) -> list[str]:
    lines = file.read_text(errors="replace").splitlines(keepends=True)
    file.unlink()
    return lines
