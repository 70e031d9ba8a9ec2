"""Turns a label, written as a class's name or as its index, into the index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from toolchain.worker.core.errors import InputError

# A mark before exactly three digits may separate thousands.
_INDEX = re.compile(r"#?(\d{1,9})([.,](?!000$)0+)?")
_NAMES_SHOWN = 10


class ClassNames:
    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = {index: str(name) for index, name in sorted(names.items())}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for index, name in self._names.items():
            self._by_name[_folded(name)].append(index)

    def in_order(self) -> list[str]:
        return [self._names.get(index, str(index)) for index in range(len(self._names))]

    def index(self, label: str, where: str) -> int:
        named = self._by_name.get(_folded(label), [])
        meanings = {it for it in named if self._names[it] == label} or set(named)
        if (number := _INDEX.fullmatch(label.strip())) and int(number[1]) in self._names:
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


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
