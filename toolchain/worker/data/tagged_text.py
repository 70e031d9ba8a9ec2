"""The `text` loader for token-classification: texts, or words with their tags."""

from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import torch

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.label_table import plain_index
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import (
    TABLE_SUFFIXES,
    Column,
    as_a_list,
    numbered_lines,
)
from toolchain.worker.data.text import class_names_for, lines_of_text, text_files
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.tokenizing import Tokenizing, as_inputs

_CONLL = (".conll", ".bio", ".iob")
_COLUMNS = (
    Column(("tokens", "words", "text"), is_text=False),
    Column(("tags", "ner_tags", "labels"), is_required=False, is_text=False),
)
_BESIDE_THE_WORDS = ("text", "pos_tags", "chunk_tags")
_UNCOUNTED = -100


class _Row(NamedTuple):
    line: int
    words: list[str]
    tags: list[tuple[int, str]]  # each with its line


class _Sample(NamedTuple):
    id: str
    words: list[str]
    tags: list[int]


class TaggedText:
    """A word's tag goes to its first token."""

    def __init__(
        self,
        root: Path,
        *,
        repository: Path,
        task: str,
        tokens: int,
        glob: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore_columns: Collection[str] = (),
        classes: str | Path | None = None,
    ) -> None:
        self.app_labels = names = class_names_for(root, classes, repository)
        choice, self._samples = Choice(columns or {}, ignore_columns), list[_Sample]()
        model = ClassNames(dict(enumerate(names))) if names else None
        for file in text_files(root, glob, classes, (".txt", *_CONLL)):
            index = choice.class_reader(file, _COLUMNS[1], model) if model else plain_index
            for line, words, tags in _rows(file, choice):
                read = (index(it, f"{file.id}, line {at}") for at, it in tags)
                own = [_UNCOUNTED if it is None else it for it in read]
                self._samples.append(_Sample(f"{file.id}:{line}", words, own))
        self._tokenizing = Tokenizing(repository, tokens, SentenceSettings(), takes_pairs=False)
        self.app_preprocessing = self._tokenizing.described(is_padded=True)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor, ...], torch.Tensor | None]:
        _, words, tags = self._samples[index]
        rows, offsets = self._tokenizing.located((" ".join(words),))
        by_start = dict(
            zip(accumulate((len(it) + 1 for it in words), initial=0), tags, strict=False)
        )
        label = [
            by_start.pop(it[0], _UNCOUNTED) if it and it[0] < it[1] else _UNCOUNTED
            for it in offsets
        ]
        return as_inputs(rows), torch.tensor(label) if tags else None

    def sample_id(self, index: int) -> str:
        return self._samples[index].id

    def is_truncated(self, index: int) -> bool:
        return self._tokenizing.truncates((" ".join(self._samples[index].words),))


def _rows(file: File, choice: Choice) -> Iterator[_Row]:
    if file.id.lower().endswith(TABLE_SUFFIXES):
        return _table_rows(file, choice)
    lines = [(at, it.split()) for at, it in numbered_lines(file, "UTF-8")]
    last_cells = [it[-1] for _, it in lines if it]
    # CoNLL's own files end in .txt.
    if file.id.lower().endswith(_CONLL) or 2 * last_cells.count("O") > len(last_cells):
        return _conll_rows(file, lines)
    return (_Row(line, [text], []) for line, text in lines_of_text(file, choice))


def _table_rows(file: File, choice: Choice) -> Iterator[_Row]:
    for line, (text, written), _ in choice.records(file, _COLUMNS, _BESIDE_THE_WORDS):
        tags = as_a_list(written) or written.split()
        words = as_a_list(text) or (text.split() if tags else [text])
        if tags and len(tags) != len(words):
            raise InputError(
                f"{file.id}, line {line}: there are {len(words)} words and {len(tags)} tags. Give "
                "one tag for each word."
            )
        if any(map(str.strip, words)):
            yield _Row(line, [it.strip() for it in words], [(line, it) for it in tags])


def _conll_rows(file: File, lines: list[tuple[int, list[str]]]) -> Iterator[_Row]:
    """A word on each line, with its tag last, and a blank line between sentences."""
    for has_words, group in groupby(lines, lambda it: bool(it[1]) and it[1][0] != "-DOCSTART-"):
        own = [it for it in group if has_words and not (it[1][0] == "#" and "=" in it[1])]
        for line, cells in own:
            if len(cells) < 2:
                raise InputError(f"{file.id}, line {line}: the word has no tag. Add one after it.")
        if own:
            yield _Row(own[0][0], [it[0] for _, it in own], [(line, it[-1]) for line, it in own])
