"""What the formats share: photos, each with its boxes, and the names of the classes."""

import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.listing import File

_VALIDATION = {"val", "valid", "validation"}


class Box(NamedTuple):
    corners: tuple[float, ...]  # left, top, right and bottom
    kind: int  # its place among the names
    is_a_crowd: bool  # so a detection in it is neither right nor wrong
    where: str


class Photo(NamedTuple):
    file: File
    boxes: list[Box] | None
    size: tuple[float, float] | None = None  # the width and the height, as the labels have them
    has_fractions: bool = False  # of its size, in place of pixels


class Annotations(NamedTuple):
    photos: list[Photo]
    names: list[str] | None = None
    ids: list[int] | None = None  # where the file numbers the classes itself


def numbers_in(values: Iterable[object], where: str) -> list[float]:
    numbers = []
    for value in values:
        try:
            numbers.append(float(str(value).replace(",", ".")))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise InputError(f"{where}: {str(value)[:40]!r} is not a number. Correct it.")
    return numbers


def box_at(corners: Sequence[float], kind: int, where: str, *, is_a_crowd: bool = False) -> Box:
    if corners[2] < corners[0] or corners[3] < corners[1]:
        raise InputError(f"{where}: the box has a negative width or height. Correct or remove it.")
    return Box(tuple(corners), kind, is_a_crowd, where)


def is_in_split(path: str, split: str | None) -> bool:
    """By default the one for validation, whatever it is called."""
    wanted = _VALIDATION if (split or "val").lower() in _VALIDATION else {str(split).lower()}
    return bool(
        wanted & {word for it in (r"[a-z]+", r"[a-z]+\d*") for word in re.findall(it, path.lower())}
    )


def of_the_split(files: list[File], split: str | None, *, by_name_too: bool = False) -> list[File]:
    """By their folders. All of them, if no split is asked for and none is for validation."""
    paths = (it.id if by_name_too else posixpath.dirname(it.id) for it in files)
    chosen = [it for it, path in zip(files, paths, strict=True) if is_in_split(path, split)]
    if chosen or not (split and files):
        return chosen or files
    raise RecipeMismatch(
        f"data.args.split: no path such as {files[0].id} names the split {split!r}. Correct or "
        "remove it."
    )


def plain_path(written: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", written.strip()).replace("\\", "/"))


class Photos:
    """Finds the photo that a label means, whatever folders it had on another machine."""

    def __init__(self, files: list[File]) -> None:
        self.files, self._by_stem = files, defaultdict[str, list[File]](list)
        for file in files:
            self._by_stem[Path(file.name).stem.lower()].append(file)

    def find(self, written: str, label: File, where: str) -> File | None:
        """Of several, the one that shares most of the written path, and then of the label's."""
        parts, own = plain_path(written).lower().split("/"), label.id.lower().split("/")[:-1]

        def nearness(file: File) -> tuple[int, ...]:
            other = file.id.lower().split("/")
            named = sum(it in label.name.lower() or it in own for it in other[:-1])
            return _shared(parts[-2::-1], other[-2::-1]), named, other[-1] == parts[-1], -len(other)

        found = self._by_stem.get(Path(parts[-1]).stem) or self._by_stem.get(parts[-1], [])
        first, second, *_ = [*sorted(found, key=nearness, reverse=True), None, None]
        if first and second and nearness(first) == nearness(second):
            raise InputError(
                f"{where}: {written!r} could be {first.id} or {second.id}. Rename or remove one."
            )
        return first


def _shared(one: list[str], other: list[str]) -> int:
    return len(posixpath.commonprefix([one, other]))


def require_most(missing: list[tuple[str, str]], found: int) -> None:
    """People take a few photos of a set, and keep all its labels. A small gap is an accident."""
    if missing and not 0 < found < len(missing):
        where, name = missing[0]
        raise InputError(
            f"{where}: the data has no photo {name!r} ({len(missing)} of {len(missing) + found} "
            "are missing). Add the photos, or remove their labels."
        )
