"""Turns a label, written as a class's name or as its index, into the index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.listing import find_labels
from toolchain.worker.data.records import numbered_lines

# A mark before exactly three digits may separate thousands.
_INDEX = re.compile(r"#?\+?(\d{1,9})([.,](?!000$)0+)?")
_NAMES_SHOWN = 10


class ClassNames:
    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = {index: str(name) for index, name in sorted(names.items())}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_synonym: dict[str, list[int]] = defaultdict(list)
        for index, name in self._names.items():
            self._by_name[_folded(name)].append(index)
            for synonym in name.split(","):  # as ImageNet has them
                self._by_synonym[_folded(synonym.replace("_", " "))].append(index)

    def in_order(self) -> list[str]:
        return [self._names.get(index, str(index)) for index in range(len(self._names))]

    def named(self, name: str) -> int | None:
        return meanings.pop() if len(meanings := self._meanings(name)) == 1 else None

    def _meanings(self, name: str) -> set[int]:
        named = self._by_name.get(_folded(name)) or self._by_synonym.get(
            _folded(name.replace("_", " ")), []
        )
        return {it for it in named if self._names[it] == name} or set(named)

    def index(self, label: str, where: str) -> int:
        meanings = self._meanings(label)
        if (number := _INDEX.fullmatch(_without_exponent(label.strip()))) and int(
            number[1]
        ) in self._names:
            meanings.add(int(number[1]))
            # A spreadsheet may have written the name 1 as 1.0.
            if not label.strip().startswith("#"):
                meanings.update(self._by_name.get(number[1], []))
        if len(meanings) == 1:
            return meanings.pop()
        if meanings:
            raise InputError(
                f"{where}: the label {label!r} could mean {self._listed(sorted(meanings), ' or ')}"
                f". Write the index after a #, as in #{min(meanings)}."
            )
        raise InputError(
            f"{where}: the label {label!r} is not a class of the model. Write the name or the "
            f"index of one of its {len(self._names)} classes: "
            f"{self._listed(list(self._names), ', ')}."
        )

    def _listed(self, indexes: list[int], separator: str) -> str:
        shown = [f"{self._names[it]!r} (index {it})" for it in indexes[:_NAMES_SHOWN]]
        return separator.join([*shown, "..."] if len(indexes) > _NAMES_SHOWN else shown)


def _without_exponent(label: str) -> str:
    """numpy's `savetxt` writes 281 as 2.810000000000000000e+02. 2.8E+02 has lost a digit."""
    found = re.fullmatch(r"\d(?:\.(\d+))?e\+?0?(\d)", label, re.IGNORECASE)
    if not found or len(found[1] or "") < int(found[2]) or float(label) % 1:
        return label
    return str(int(float(label)))


def listed_classes(root: Path, classes: str | Path | None) -> list[str] | None:
    """From the file that `data.args.classes` names."""
    if classes is None:
        return None
    file = find_labels(root, classes, (".txt", ".names"), "classes")
    lines = [(at, name.strip()) for at, name in numbered_lines(file, "UTF-8")]
    named = [at for at, name in lines if name]
    if not named:
        raise InputError(f"{file.id}: the file is empty. Write one class on each line.")
    if blank := [at for at, name in lines if not name and named[0] < at < named[-1]]:
        raise InputError(
            f"{file.id}, line {blank[0]}: a blank line may or may not stand for a class. Remove "
            "it, or write a name such as N/A."
        )
    return [name for _, name in lines if name]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
