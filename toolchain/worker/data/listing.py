"""Finds sample files, and names and orders them the same way on every machine."""

import errno
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.patterns import Pattern

NO_LABELS = "none"  # as `data.args.labels`
_JUNK = frozenset({"__macosx", "thumbs.db", "@eadir", "$recycle.bin", "system volume information"})


class File(NamedTuple):
    """A file or folder: its portable name relative to the data root, and how to open it."""

    id: str
    location: str

    @property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]


def portable(name: str) -> str:
    """A file name as valid NFC text, whatever the locale and the system that wrote it."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "backslashreplace"))


def find_samples(root: Path, glob: str | None, suffixes: tuple[str, ...], kind: str) -> list[File]:
    """Like `find_files`, for a selection that may not be empty."""
    top = File("", str(root))
    if files := find_files(top, suffixes, glob):
        return files
    if glob is not None and (others := find_files(top, suffixes)):
        raise RecipeMismatch(
            f"data.args.glob {glob!r} matches no {kind}. It is relative to the data root, which "
            f"holds {others[0].id!r}, for example; `*` stays in one folder and `**` spans several."
        )
    raise InputError(
        f"The data holds no {kind} ({', '.join(suffixes)}). Check data.source and data.loader."
    )


def find_files(folder: File, suffixes: tuple[str, ...], glob: str | None = None) -> list[File]:
    """The files under `folder` that have one of the suffixes, in the order of their ids."""
    found = _walk(folder, Pattern.parse("**" if glob is None else glob), frozenset())
    files = sorted(file for file in found if file.id.lower().endswith(suffixes))
    for first, second in pairwise(files):
        if first.id == second.id:
            raise InputError(
                f"{first.id}: two files have this name in different Unicode forms. "
                "Rename or remove one."
            )
    return files


def subfolders(folder: File) -> list[File]:
    """The folders directly in `folder`, in order, without links that lead back up."""
    return sorted(child for child, entry in _entries(folder) if _is_folder(entry))


def _walk(folder: File, pattern: Pattern, above: frozenset[Path]) -> Iterator[File]:
    here = folder.path.resolve()
    if here in above:
        return
    for child, entry in _entries(folder):
        if entry.is_symlink() and (pattern.accepts(child.name) or pattern.inside(child.name)):
            _check_link(child)
        if _is_folder(entry):
            if inner := pattern.inside(child.name):
                yield from _walk(child, inner, above | {here})
        elif pattern.accepts(child.name) and entry.is_file():
            yield child


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return entry.is_dir()
    link = Path(entry.path)
    return link.is_dir() and not link.parent.resolve().is_relative_to(link.resolve())


def _entries(folder: File) -> list[tuple[File, os.DirEntry[str]]]:
    prefix = f"{folder.id}/" if folder.id else ""
    try:
        with os.scandir(folder.location) as entries:
            return [
                (File(prefix + portable(entry.name), entry.path), entry)
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _JUNK
            ]
    except PermissionError as error:
        raise InputError(
            f"{folder.id or 'The data root'}: permission to list this folder is denied. "
            "Make it readable, or move it out of the data."
        ) from error


def _check_link(link: File) -> None:
    try:
        link.path.stat()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        raise InputError(
            f"{link.id}: the link to {portable(str(link.path.readlink()))} is broken, or leads "
            "where the build cannot see. Replace it with a copy of its target, or remove it."
        ) from error


def find_labels(
    root: Path, labels: str | Path, suffixes: tuple[str, ...], key: str = "labels"
) -> File:
    """The file that a recipe names. If there is none, those with these suffixes are suggested."""
    if isinstance(labels, Path):
        return File(portable(labels.name), str(labels))
    name = posixpath.normpath(labels.replace("\\", "/"))
    if (root / name).is_file():
        return File(portable(name), str(root / name))
    tables = [file.id for file in find_files(File("", str(root)), suffixes)]
    raise RecipeMismatch(
        f"data.args.{key}: the data has no file {labels!r}. Give its path from the data root "
        f"(such files there: {', '.join(tables[:5]) or 'none'})."
    )
