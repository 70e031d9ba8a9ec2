"""What may be published of a build: no path of the machine, and by default nothing of a sample."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolchain.output.machine_paths import MachinePaths
from toolchain.output.manifest import Manifest
from toolchain.protocol.results import Accuracy

_LOG_IS_ELSEWHERE = (
    b"The log may quote samples, so it is in ptebuild's cache, where the build's error points.\n"
    b"With `data: {private: false}` it is here.\n"
)
_NAMES = {"id", "samples", "truncated", "floor_samples"}
_SENTENCES = {"error", "problems", "advice", "detail", "fault", "why_no_metric", "warnings"}
_UNCLOSED_FILE = re.compile("(?s)(?<=ResourceWarning: ).*")


@dataclass(frozen=True)
class Privacy:
    private: bool | None  # as the recipe states it
    paths: MachinePaths
    positions: Mapping[str, int] = field(default_factory=dict)  # of the samples, by name
    withheld: Mapping[str, str] = field(default_factory=dict)  # messages, and what stands for each

    @property
    def hides_samples(self) -> bool:
        return self.private is not False

    def manifest(self, whole: Manifest) -> Manifest:
        values = whole.model_dump()
        for key in ("calibration", "evaluation", "run"):
            values[key] = self._published(values[key])
        # The facts of a .pte are the file's own, so they have to stay as `inspect` shows them.
        values["artifacts"] = [
            self._published(it | {"pte": None}) | {"pte": it["pte"]} for it in values["artifacts"]
        ]
        values["preprocessing"] = _with_each_text(whole.preprocessing, self.paths.named_in)
        values["labels"] = (
            None if self.private else _with_each_text(whole.labels, self.paths.named_in)
        )
        return Manifest.model_validate(values)

    def figures(self, whole: Accuracy) -> Accuracy:
        published: Accuracy = self._published(whole)
        return published

    def log(self, whole: bytes) -> bytes:
        """No pattern finds a sample in what the user's code prints, so it is all or nothing."""
        if self.hides_samples:
            return _LOG_IS_ELSEWHERE
        return self.paths.hidden_in(whole.decode(errors="replace")).encode()

    def sentence(self, text: str) -> str:
        if self.hides_samples:
            for message in sorted(self.withheld, key=len, reverse=True):
                text = text.replace(message, self.withheld[message])
            text = _UNCLOSED_FILE.sub("a file was never closed", text)
            text = self._any_name.sub(lambda found: self._position(found[0]), text)
        return self.paths.hidden_in(text)

    def _position(self, name: str) -> str:
        return f"#{self.positions.get(name, '?')}"

    @cached_property
    def _any_name(self) -> re.Pattern[str]:
        # A bare number in a sentence is a figure, even if a sample is called so too.
        names = sorted((it for it in self.positions if it and not it.isdigit()), key=len)
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names[::-1])) or '(?!)'})(?!\w)")

    def _published(self, value: Any, key: str = "") -> Any:
        """Goes by the keys' names at any depth, so it also covers figures that are added later."""
        if key in ("picture", "texts") and isinstance(value, str | list) and self.hides_samples:
            return None if key == "picture" else []
        if key == "texts" and isinstance(value, list):
            return [it | {"id": self.paths.hidden_in(it["id"])} for it in value]
        if isinstance(value, dict):
            return {name: self._published(it, name) for name, it in value.items()}
        if isinstance(value, list):
            return [self._published(it, key) for it in value]
        if not isinstance(value, str) or key == "picture":
            return value
        if key in _NAMES and self.hides_samples:
            return self._position(value)
        return self.sentence(value) if key in _SENTENCES else self.paths.hidden_in(value)


def _with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_each_text(it, change) for key, it in value.items()}
    if isinstance(value, list):
        return [_with_each_text(it, change) for it in value]
    return change(value) if isinstance(value, str) else value
