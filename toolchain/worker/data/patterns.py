"""Globs matched one name at a time, so that a walk enters only the folders that can match."""

import unicodedata
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self


@dataclass(frozen=True)
class Pattern:
    """What is left of a glob at one folder. After a ``**`` there are several possibilities."""

    tails: frozenset[tuple[str, ...]]

    @classmethod
    def parse(cls, glob: str) -> Self:
        text = unicodedata.normalize("NFC", glob).lower().replace("\\", "/")
        parts = tuple(part for part in text.split("/") if part not in ("", "."))
        if parts[-1:] == ("**",):
            parts += ("*",)
        return cls(_expand(parts))

    def inside(self, folder: str) -> Self | None:
        """The pattern for the entries of `folder`, or None if none of them can match."""
        tails: set[tuple[str, ...]] = set()
        for tail in self.tails:
            if tail[0] == "**":
                tails |= _expand(tail)
            elif fnmatchcase(folder.lower(), tail[0]):
                tails |= _expand(tail[1:])
        return type(self)(frozenset(tails)) if tails else None

    def accepts(self, file: str) -> bool:
        return any(len(tail) == 1 and fnmatchcase(file.lower(), tail[0]) for tail in self.tails)


def _expand(tail: tuple[str, ...]) -> frozenset[tuple[str, ...]]:
    if not tail:
        return frozenset()
    # `**` may stand for no folder at all.
    return _expand(tail[1:]) | {tail} if tail[0] == "**" else frozenset({tail})
