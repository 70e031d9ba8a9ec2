"""Finds what is said in each clip."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.clips import SUFFIXES, UNSUPPORTED_SUFFIXES
from toolchain.worker.data.listing import File, find_files, find_labels
from toolchain.worker.data.records import TABLE_SUFFIXES, Column, read_lines, read_records

_COLUMNS = (
    Column(("file_name", "file", "path")),
    Column(("transcription", "transcript", "text", "sentence")),
)
_METADATA = ("metadata.csv", "metadata.jsonl")
_LIBRISPEECH = ".trans.txt"


class Transcripts:
    """From the file that `labels` names, or else from the files that lie with the clips."""

    def __init__(self, root: Path, labels: str | Path | None, clips: list[File]) -> None:
        top = File("", str(root))
        self._names = _ClipNames(find_files(top, SUFFIXES + UNSUPPORTED_SUFFIXES))
        self._listed: dict[str, tuple[str, str]] = {}
        self._beside: dict[str, File] = {}
        if labels is not None:
            self._add_complete(find_labels(root, labels, TABLE_SUFFIXES), clips)
            return
        folders = {parent for clip in clips for parent in PurePosixPath(clip.id).parents}
        for file in find_files(top, (".txt", *_METADATA)):
            name = file.name.lower()
            if PurePosixPath(file.id).parent not in folders:
                continue
            if name in _METADATA or name.endswith(_LIBRISPEECH):
                self._add(file, within=file.id.removesuffix(file.name))
            elif name.endswith(".txt"):
                self._beside[_without_suffix(file.id)] = file

    def of(self, clip: File) -> str | None:
        if clip.id in self._listed:
            return self._listed[clip.id][0] or None
        if file := self._beside.get(_without_suffix(clip.id)) or self._beside.get(clip.id):
            return " ".join(line for _, line in read_lines(file)) or None
        return None

    def _add_complete(self, file: File, clips: list[File]) -> None:
        self._add(file, within="")
        if unlisted := [clip.id for clip in clips if clip.id not in self._listed]:
            raise InputError(
                f"{file.id}: there is no row for {unlisted[0]} ({len(unlisted)} of {len(clips)} "
                "clips have none). Add a row for each, or leave them out with data.args.glob."
            )

    def _add(self, file: File, within: str) -> None:
        """Only clips whose ids start with `within` count, since splits often repeat names."""
        for line, name, text in _rows(file):
            where = f"{file.id}, line {line}"
            named = self._names.find(posixpath.dirname(file.id), name)
            found = [clip for clip in named if clip.startswith(within)]
            # People take a few clips of a LibriSpeech chapter, and keep its whole list.
            if not found and file.id.lower().endswith(_LIBRISPEECH):
                continue
            if not found:
                raise InputError(
                    f"{where}: the data has no clip {name!r}. Correct the name, or remove the row."
                )
            if len(found) > 1:
                raise InputError(
                    f"{where}: {name!r} could be {found[0]} or {found[1]}. Write its whole path "
                    "from the data root."
                )
            earlier, earlier_where = self._listed.setdefault(found[0], (text, where))
            if earlier != text:
                raise InputError(
                    f"{where}: {found[0]} has another transcript in {earlier_where}. Remove the "
                    "wrong one."
                )


def _rows(file: File) -> Iterator[tuple[int, str, str]]:
    """Each row's line, clip and transcript."""
    if file.id.lower().endswith(_LIBRISPEECH):
        for line, row in read_lines(file):
            name = row.split()[0]
            yield line, name, row.removeprefix(name).strip()
    else:
        for line, (name, text), _ in read_records(file, _COLUMNS):
            yield line, name, text.strip()


def _without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]


class _ClipNames:
    """Looks clips up by the names that lists of transcripts give them."""

    def __init__(self, clips: list[File]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for clip in clips:
            for path in (clip.id.lower(), _without_suffix(clip.id.lower())):
                self._by_path[path].append(clip.id)
                self._by_name[posixpath.basename(path)].append(clip.id)

    def find(self, folder: str, written: str) -> list[str]:
        name = posixpath.normpath(unicodedata.normalize("NFC", written).replace("\\", "/"))
        paths = [posixpath.normpath(posixpath.join(folder, name)), name]
        if PureWindowsPath(name).root:
            # A full path from another machine starts with folders that the data does not have.
            paths += [name.split("/", depth)[-1] for depth in range(1, name.count("/") + 1)]
        for path in paths:
            if found := self._by_path.get(path.lower()):
                return [path] if path in found else found
        return self._by_name.get(name.lower(), [])
