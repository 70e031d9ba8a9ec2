"""Finds the class that a folder is named after, where the model names its classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from toolchain.worker.core.errors import RecipeMismatch

_INDEX = re.compile(r"#?([0-9]{1,9})")
_WORDNET_ID = re.compile(r"n[0-9]{8}")
_IMAGENET_CLASSES = 1000
_NAMES_SHOWN = 5
_WAYS_OUT = (
    "Or give the labels in a file with `data.args.labels`, or write `labels: none` there if the "
    "folders are not classes."
)


class ClassFolders:
    def __init__(self, names: Mapping[int, str], folders: Sequence[str]) -> None:
        """`folders` are all those at the level of the classes, in sorted order."""
        self._names = {index: str(name) for index, name in sorted(names.items())}
        # From the strictest match to the loosest. ImageNet has "cardigan" and "Cardigan, ...".
        self._matches: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(4)]
        for index, name in self._names.items():
            for form in (name, *name.split(",")):
                rank = int(form != name)
                self._matches[rank][_words(form)].add(index)
                self._matches[2 + rank][letters_of(form)].add(index)
        # ImageNet's classes are in the order of their WordNet ids, which its folders are named by.
        is_imagenet = len(names) == _IMAGENET_CLASSES and self._names[0].startswith("tench")
        is_whole = len(folders) == len(names) and all(map(_WORDNET_ID.fullmatch, folders))
        self._by_id = {it: at for at, it in enumerate(folders)} if is_imagenet and is_whole else {}

    def index(self, folders: Sequence[str]) -> int:
        """Of a picture that lies in these folders, from the level of the classes down."""
        deeper = next(filter(None, map(self._named, reversed(folders[1:]))), set())
        folder = folders[0]
        meanings = deeper or self._named(folder) | self._numbered(folder)
        if len(meanings) == 1:
            return min(meanings)
        if meanings:
            raise RecipeMismatch(
                f"the folder {'/'.join(folders)!r} could be the class "
                f"{self._listed(sorted(meanings), ' or ')}. Name it by the index after a #, as in "
                f"#{min(meanings)}. {_WAYS_OUT}"
            )
        raise RecipeMismatch(
            f"the folder {folder!r} is not a class of the model. Give it the name or the index of "
            f"one of the {len(self._names)} classes: {self._listed(list(self._names), ', ')}. "
            + _WAYS_OUT
        )

    def _named(self, folder: str) -> set[int]:
        if folder.startswith("#"):
            return set()
        keys = 2 * [_words(folder)] + 2 * [letters_of(folder)]
        found = (it.get(key) for it, key in zip(self._matches, keys, strict=True) if key)
        return next(filter(None, found), set())

    def _numbered(self, folder: str) -> set[int]:
        index = int(it[1]) if (it := _INDEX.fullmatch(folder)) else self._by_id.get(folder, -1)
        return {index} & self._names.keys()

    def _listed(self, indexes: list[int], separator: str) -> str:
        shown = [f"{self._names[it]!r} (index {it})" for it in indexes[:_NAMES_SHOWN]]
        return separator.join([*shown, "..."] if len(indexes) > _NAMES_SHOWN else shown)


def _words(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split())


def letters_of(name: str) -> str:
    """Without case, and without what people drop or replace in a folder's name."""
    return re.sub(r"""[ ,.'\u2019"/:()-]""", "", _words(name).casefold())
