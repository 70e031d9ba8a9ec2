"""What a search has measured so far, in a file that a later build can go on from."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from toolchain.protocol import digest

_Value = TypeVar("_Value")


class Journal:
    """A line for each value, with a hash that tells one that was cut off or damaged."""

    def __init__(self, file: Path) -> None:
        self._file, self._known = file, dict[str, Any]()
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with suppress(ValueError, TypeError):
                seal, key, value = json.loads(line)
                if seal == digest([key, value]):
                    self._known[key] = value

    def once(self, question: object, answer: Callable[[], _Value]) -> _Value:
        """Both are JSON, and the answer follows from the question and the job alone."""
        if (key := digest(question)) not in self._known:
            self._known[key] = value = json.loads(json.dumps(answer()))
            with self._file.open("ab", buffering=0) as stream:
                stream.write(f"\n{json.dumps([digest([key, value]), key, value])}".encode())
        known: _Value = self._known[key]
        return known
