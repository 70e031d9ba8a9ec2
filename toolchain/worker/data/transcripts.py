"""Finds what is said in each clip."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from toolchain.worker.data.clips import SUFFIXES, UNSUPPORTED_SUFFIXES
from toolchain.worker.data.labels import Labels
from toolchain.worker.data.listing import File, find_files, find_labels
from toolchain.worker.data.records import TABLE_SUFFIXES, Column, read_lines, read_records

_COLUMNS = (
    Column(("file_name", "file", "path")),
    Column(("transcription", "transcript", "text", "sentence")),
)
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_LIBRISPEECH = ".trans.txt"


class Transcripts:
    """From the file that `labels` names, or else from the files that lie with the clips."""

    def __init__(self, root: Path, labels: str | Path | None, clips: list[File]) -> None:
        suffixes = SUFFIXES + UNSUPPORTED_SUFFIXES
        self._listed = Labels[str](root, suffixes, clips, "clip", "transcript")
        self._beside: dict[str, File] = {}
        if labels is not None:
            self._add(table := find_labels(root, labels, TABLE_SUFFIXES), within="")
            self._listed.require_complete(table)
            return
        folders = {parent for clip in clips for parent in PurePosixPath(clip.id).parents}
        for file in find_files(File("", str(root)), (".txt", *_METADATA)):
            name = file.name.lower()
            if PurePosixPath(file.id).parent not in folders:
                continue
            if name in _METADATA or name.endswith(_LIBRISPEECH):
                self._add(file, within=file.id.removesuffix(file.name))
            elif name.endswith(".txt"):
                self._beside[_without_suffix(file.id)] = file

    def of(self, clip: File) -> str | None:
        if clip.id in self._listed.by_id:
            return self._listed.by_id[clip.id] or None
        if file := self._beside.get(_without_suffix(clip.id)) or self._beside.get(clip.id):
            return " ".join(line for _, line in read_lines(file)) or None
        return None

    def _add(self, file: File, within: str) -> None:
        """Only clips whose ids start with `within` count, since splits often repeat names."""
        for line, name, text in _rows(file):
            found = [clip for clip in self._listed.find(file, name) if clip.startswith(within)]
            # People take a few clips of a LibriSpeech chapter, and keep its whole list.
            if found or not file.id.lower().endswith(_LIBRISPEECH):
                self._listed.add(file, line, name, text, found)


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
