"""Joins the rows of tables to the files that they name, so that each file has one label."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Generic, TypeVar

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.label_table import read_rows
from toolchain.worker.data.listing import File, find_files, find_labels

_Label = TypeVar("_Label")


@dataclass
class Labels(Generic[_Label]):
    root: Path
    suffixes: tuple[str, ...]
    samples: list[File]
    kind: str  # what a sample is called
    what: str  # and its label
    by_id: dict[str, _Label] = field(default_factory=dict)
    _places: dict[str, str] = field(default_factory=dict)

    def find(self, table: File, written: str, preferred: Container[str] = ()) -> list[str]:
        """The file at that path from the table or the root, or else those that end in it."""
        name = posixpath.normpath(unicodedata.normalize("NFC", written).replace("\\", "/"))
        paths = [posixpath.normpath(posixpath.join(posixpath.dirname(table.id), name)), name]
        if exact := [path for path in paths if path in preferred]:
            return exact[:1]
        # A full path from another machine starts with folders that the data does not have.
        for path in paths + (_endings(name) if PureWindowsPath(name).root else []):
            ending_so = self._by_ending.get(path.lower(), [])
            if whole := [it for it in ending_so if it.count("/") == path.count("/")]:
                return [path] if path in whole else whole
        return self._by_ending.get(name.lower(), [])

    def add(self, table: File, line: int, written: str, label: _Label, found: list[str]) -> None:
        where = f"{table.id}, line {line}"
        if not found:
            raise InputError(
                f"{where}: the data has no {self.kind} {written!r}. Correct the name ({self.kind}s "
                f"have names such as {self.samples[0].id!r}), or remove the row."
            )
        if len(found) > 1:
            raise InputError(
                f"{where}: {written!r} could be {found[0]} or {found[1]}. Write its whole path "
                "from the data root."
            )
        earlier = self._places.setdefault(found[0], where)
        if self.by_id.setdefault(found[0], label) != label:
            raise InputError(
                f"{where}: {found[0]} has another {self.what} in {earlier}. Remove the wrong one."
            )

    def require_complete(self, table: File) -> None:
        if unlisted := [it.id for it in self.samples if it.id not in self.by_id]:
            raise InputError(
                f"{table.id}: there is no {self.what} for {unlisted[0]} ({len(unlisted)} of "
                f"{len(self.samples)} {self.kind}s have none). Add a row for each, or leave them "
                "out with data.args.glob."
            )

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Also without the suffix, and also the files that the glob leaves out."""
        found = defaultdict(list)
        for file in find_files(File("", str(self.root)), self.suffixes):
            for ending in _endings(file.id) + _endings(posixpath.splitext(file.id)[0]):
                found[ending].append(file.id)
        return found


def labels_from_file(
    root: Path, name: str | Path, images: list[File], classes: ClassNames | None = None
) -> dict[str, int]:
    """The label of every image, by its id."""
    table, selected = find_labels(root, name, (".csv", ".tsv")), {image.id for image in images}
    labels = Labels[int](root, SUFFIXES, images, "image", "label")
    for row in read_rows(table, classes):
        known = labels.find(table, row.file, selected)
        if (found := [it for it in known if it in selected]) or not known:
            labels.add(table, *row, found)
    labels.require_complete(table)
    return labels.by_id


def _endings(path: str) -> list[str]:
    parts = path.lower().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
