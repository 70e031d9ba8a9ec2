"""Joins the rows of a label file to the images, so that each image has exactly one label."""

import posixpath
import unicodedata
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.label_table import Row, read_rows
from toolchain.worker.data.listing import File, find_files, find_labels


def labels_from_file(root: Path, labels: str | Path, images: list[File]) -> dict[str, int]:
    """The label of every image, by its id."""
    table = find_labels(root, labels, (".csv", ".tsv"))
    base = posixpath.dirname(table.id)
    selected = {image.id for image in images}
    everything: _Index | None = None
    rows: dict[str, Row] = {}
    for row in read_rows(table):
        where = f"{table.id}, line {row.line}"
        name = posixpath.normpath(unicodedata.normalize("NFC", row.file).replace("\\", "/"))
        exact = (posixpath.normpath(posixpath.join(base, name)), name)
        known = [each for each in exact if each in selected][:1]
        if not known:
            # The row may name its image another way, or name one that the glob leaves out.
            everything = everything or _Index(root)
            known = everything.find(exact, name)
        if not known:
            raise InputError(
                f"{where}: the data has no image {row.file!r}. Correct the name (images have "
                f"names such as {images[0].id!r}), or remove the row."
            )
        found = [each for each in known if each in selected]
        if not found:
            continue
        if len(found) > 1:
            raise InputError(
                f"{where}: {row.file!r} could be {found[0]} or {found[1]}. "
                "Write its path from the data root."
            )
        earlier = rows.setdefault(found[0], row)
        if earlier.label != row.label:
            raise InputError(
                f"{where}: {found[0]} has the label {row.label} here and {earlier.label} on "
                f"line {earlier.line}. Remove the wrong row."
            )
    if unlisted := [image.id for image in images if image.id not in rows]:
        raise InputError(
            f"{table.id}: there is no label for {unlisted[0]} ({len(unlisted)} of {len(images)} "
            "images have none). Add a row for each, or leave them out with data.args.glob."
        )
    return {image: row.label for image, row in rows.items()}


class _Index:
    """Looks images up by the names that label files give them."""

    def __init__(self, root: Path) -> None:
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for image in find_files(File("", str(root)), SUFFIXES):
            for ending in _endings(image.id):
                self._by_ending[ending].append(image.id)

    def find(self, exact: tuple[str, ...], name: str) -> list[str]:
        """The image at one of the `exact` paths, or else those whose path ends in `name`."""
        # A full path from another machine starts with folders that the data does not have.
        for path in (*exact, *(_endings(name) if PureWindowsPath(name).root else ())):
            whole = [each for each in self._ending_in(path) if each.lower() == path.lower()]
            if whole:
                return [path] if path in whole else whole
        return self._ending_in(name)

    def _ending_in(self, path: str) -> list[str]:
        return self._by_ending.get(path.lower(), [])


def _endings(path: str) -> list[str]:
    parts = path.lower().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
