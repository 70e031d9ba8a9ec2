"""The `text` loader."""

from pathlib import Path
from typing import NamedTuple

import torch

from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.listing import File, find_samples
from toolchain.worker.data.records import (
    TABLE_SUFFIXES,
    Column,
    header_delimiter,
    read_lines,
    read_records,
)
from toolchain.worker.data.tokenizing import Tokenizing
from toolchain.worker.errors import InputError, RecipeMismatch
from toolchain.worker.tasks.repository import config

_TASKS = ("text-classification", "feature-extraction", "text-generation")
_TEXT = Column(("text",))
_LABEL = Column(("label", "labels"), is_required=False)
# One token to predict, and one to predict it from.
_FEWEST_TO_GENERATE = 2


class _Sample(NamedTuple):
    id: str
    text: str
    label: int | None


class Text:
    """Lines of text files and rows of tables, as the repository's tokenizer encodes them."""

    def __init__(
        self, root: Path, *, repository: Path, task: str, tokens: int, glob: str | None = None
    ) -> None:
        if task not in _TASKS:
            raise RecipeMismatch(
                f"the `text` loader serves {', '.join(_TASKS)}, but not {task}. Correct "
                "data.loader or model.task."
            )
        self._is_generation = task == "text-generation"
        if self._is_generation and tokens < _FEWEST_TO_GENERATE:
            raise RecipeMismatch(f"data.args.tokens is {tokens}, but {task} needs 2. Raise it.")
        self._tokenizing = Tokenizing(repository, tokens)
        classes = ClassNames(config(repository).id2label) if task == "text-classification" else None
        self.app_preprocessing = self._tokenizing.described(is_padded=not self._is_generation)
        self.app_labels = classes and classes.in_order()
        files = find_samples(root, glob, (".txt", *TABLE_SUFFIXES), "text file")
        self._samples = [
            sample
            for file in files
            for sample in _samples(file, classes)
            if not self._is_generation or self._is_long_enough(sample.text)
        ]
        if not self._samples:
            what = "text of two tokens or more" if self._is_generation else "text"
            raise InputError(
                f"The data holds no {what}, in {files[0].id} or elsewhere. Write one sample on "
                "each line, or check data.source."
            )

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor, ...], int | None]:
        _, text, label = self._samples[index]
        rows = (
            [self._tokenizing.ids(text)] if self._is_generation else self._tokenizing.padded(text)
        )
        return tuple(torch.tensor([row], dtype=torch.int64) for row in rows), label

    def sample_id(self, index: int) -> str:
        return self._samples[index].id

    def is_truncated(self, index: int) -> bool:
        return self._tokenizing.truncates(self._samples[index].text)

    def _is_long_enough(self, text: str) -> bool:
        return len(self._tokenizing.ids(text)) >= _FEWEST_TO_GENERATE


def _samples(file: File, classes: ClassNames | None) -> list[_Sample]:
    if file.id.lower().endswith(TABLE_SUFFIXES):
        return _table_samples(file, classes)
    lines = read_lines(file)
    if lines and header_delimiter(lines[0][1], (_TEXT, Column(_LABEL.names))):
        raise InputError(
            f"{file.id}, line {lines[0][0]}: this is a table's header, but a .txt file holds one "
            "text on each line. Rename the file to end in .csv."
        )
    return [_Sample(f"{file.id}:{line}", text, None) for line, text in lines]


def _table_samples(file: File, classes: ClassNames | None) -> list[_Sample]:
    records = read_records(file, (_TEXT, _LABEL))
    if not any(label for _, (_, label) in records):
        classes = None
    samples = []
    for line, (text, label) in records:
        where = f"{file.id}, line {line}"
        if not text.strip():
            if classes and label:
                raise InputError(f"{where}: the label has no text. Add it, or remove the row.")
            continue
        if classes and not label:
            raise InputError(
                f"{where}: the text has no label, though others in the file do. Add it, or move "
                "the row to a file without labels."
            )
        index = classes.index(label, where) if classes else None
        samples.append(_Sample(f"{file.id}:{line}", text, index))
    return samples
