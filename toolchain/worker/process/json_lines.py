"""JSON values over a pipe, one a line."""

import json
import os
from collections.abc import Callable
from typing import Any


def write_line(descriptor: int, value: object, default: Callable[[Any], Any] | None = None) -> None:
    data = memoryview(json.dumps(value, default=default).encode() + b"\n")
    while data:
        data = data[os.write(descriptor, data) :]


class LineReader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pending = b""

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[Any]:
        """The lines that one read completes. Raises EOFError once the writers are gone."""
        if not (data := os.read(self._descriptor, 2**16)):
            raise EOFError
        *lines, self._pending = (self._pending + data).split(b"\n")
        return [json.loads(line) for line in lines]
