"""The `text` loader."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.class_names import ClassNames, listed_classes
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.label_table import plain_index
from toolchain.worker.data.listing import File, find_labels, find_samples
from toolchain.worker.data.records import (
    TABLE_SUFFIXES,
    Column,
    header_delimiter,
    read_lines,
)
from toolchain.worker.models.repository import config, settings
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.tokenizing import Texts, Tokenizing, as_inputs

TEXT = Column(("text", "sentence", "review", "sentence1", "text1", "question1", "premise", "query"))
_SECOND = Column(("sentence2", "text2", "question2", "hypothesis", "passage"), is_required=False)
_PAIR = Column(("text_pair", *_SECOND.names), is_required=False)
_LABEL = Column(("label", "labels"), is_required=False, is_text=False)
_TARGET = Column(("target", "summary", "translation", "reference"), is_required=False)


class _Sample(NamedTuple):
    id: str
    texts: Texts
    label: float | str | None


_ReadLabel = Callable[[str, str], float | str | None]  # takes the cell, and where it stands


class Text:
    """Lines of text files and rows of tables, as the repository's tokenizer encodes them."""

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
        self._task, self._choice = task, Choice(columns or {}, ignore_columns)
        is_a_classifier = task == "text-classification"
        self.app_labels = class_names_for(root, classes, repository) if is_a_classifier else None
        files = text_files(root, glob, classes)
        self._samples = [it for file in files for it in self._read(file)]
        embeds = task == "feature-extraction"
        steps = SentenceSettings.of(repository) if embeds else SentenceSettings()
        self._tokenizing = Tokenizing(repository, tokens, steps, takes_pairs=self._are_pairs())
        self.app_preprocessing = self._tokenizing.described(is_padded=True)
        if not self._samples:
            raise InputError(
                f"The data holds no text, in {files[0].id} or elsewhere. Write one sample on "
                "each line, or check data.source."
            )

    def _read(self, file: File) -> list[_Sample]:
        column, names = _TARGET if self._task == "text2text-generation" else _LABEL, self.app_labels
        read_label: _ReadLabel | None = None
        if names and names[1:]:
            read_label = self._choice.class_reader(file, column, ClassNames(dict(enumerate(names))))
        elif names or self._task == "text-ranking":
            read_label = _score
        elif self._task == "text-classification":
            read_label = plain_index
        elif column is _TARGET:
            read_label = _target
        embeds = self._task == "feature-extraction"
        return _samples(file, self._choice, column, read_label, embeds=embeds)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor, ...], float | str | None]:
        _, texts, label = self._samples[index]
        return as_inputs(self._tokenizing.padded(texts)), label

    def sample_id(self, index: int) -> str:
        return self._samples[index].id

    def is_truncated(self, index: int) -> bool:
        return self._tokenizing.truncates(self._samples[index].texts)

    def _are_pairs(self) -> bool:
        first = {len(it.texts): it.id for it in reversed(self._samples)}
        if 1 in first and self._task == "text-ranking":
            raise InputError(
                f"{first[1]} has no `text_pair`, and text-ranking scores a query with a passage. "
                "Give a table with the columns `text` and `text_pair`."
            )
        if 2 in first and self._task.endswith("generation"):
            raise _one_text_only(first[2], self._task)
        if len(first) > 1:
            raise InputError(
                f"{first[1]} has no `text_pair`, though {first[2]} has one. A file takes either "
                "pairs or single texts, so add it, or leave out the samples of one kind."
            )
        return 2 in first


def _one_text_only(sample: str, task: str) -> RecipeMismatch:
    return RecipeMismatch(
        f"{sample} has a `text_pair`, and {task} reads one text. Join it into `text`, or name it "
        "under `data.args.ignore_columns`."
    )


def single_texts(file: File, task: str, choice: Choice) -> Iterator[tuple[str, str]]:
    """Each with its name."""
    for name, (text, *pair), _ in _samples(file, choice, _LABEL, None):
        if pair:
            raise _one_text_only(name, task)
        yield name, text


def text_files(
    root: Path, glob: str | None, classes: str | Path | None, suffixes: tuple[str, ...] = (".txt",)
) -> list[File]:
    """Without the list of the classes."""
    files = find_samples(root, glob, (*suffixes, *TABLE_SUFFIXES), "text file")
    listing = (
        find_labels(root, classes, (".txt",), "classes").id if isinstance(classes, str) else None
    )
    return [it for it in files if it.id != listing] or files


def class_names_for(root: Path, classes: str | Path | None, repository: Path) -> list[str] | None:
    """The config beside the tokenizer of a model of the user's own may be another model's."""
    stated = settings(repository, "config.json").get("architectures") or ["ForClassification"]
    is_its_own = (
        any("Classification" in it for it in stated) and (repository / "config.json").is_file()
    )
    return listed_classes(root, classes) or (
        ClassNames(config(repository).id2label).in_order() if is_its_own else None
    )


def _target(text: str, where: str) -> str:
    return text.strip()


def _score(label: str, where: str) -> float:
    """A model with one output, such as a reranker, has no classes."""
    try:
        score = float(label.replace(",", "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(
            f"{where}: the model gives one score, and the label {label!r} is not a number. Write "
            "one, or name the column under `data.args.ignore_columns`."
        )
    return score


def _samples(
    file: File, choice: Choice, label: Column, read_label: _ReadLabel | None, embeds: bool = False
) -> list[_Sample]:
    if file.id.lower().endswith(TABLE_SUFFIXES):
        return _table_samples(file, choice, label, read_label, embeds)
    return [
        _Sample(f"{file.id}:{line}", (text,), None) for line, text in lines_of_text(file, choice)
    ]


def lines_of_text(file: File, choice: Choice) -> list[tuple[int, str]]:
    lines = read_lines(file)
    if lines and _is_a_header(lines[0][1], choice):
        raise InputError(
            f"{file.id}, line {lines[0][0]}: this is a table's header, but a .txt file holds one "
            "text on each line. Rename the file to end in .csv or .tsv."
        )
    return lines


def _is_a_header(line: str, choice: Choice) -> bool:
    """Prose such as "call, text, email" has commas too, so they need a second known name."""
    text = choice.of(TEXT)
    known = Column((*choice.of(_LABEL).names, *choice.of(_PAIR).names, "id", "idx", "index"))
    return header_delimiter(line, [text]) == "\t" or bool(header_delimiter(line, [text, known]))


def _table_samples(
    file: File, choice: Choice, column: Column, read_label: _ReadLabel | None, embeds: bool
) -> list[_Sample]:
    # An embedder sees the two sentences of a data set such as STS one by one.
    apart = (TEXT, _PAIR._replace(names=("text_pair",)), column, _SECOND)
    records = choice.records(file, apart if embeds else (TEXT, _PAIR, column))
    if not any(it.values[2] for it in records):
        read_label = None
    samples = []
    for line, (text, pair, label, *seconds), _ in records:
        samples += [_Sample(f"{file.id}:{line}b", (it,), None) for it in seconds if it.strip()]
        where = f"{file.id}, line {line}"
        if not text.strip():
            if pair.strip() or (read_label and label):
                what = "`text_pair`" if pair.strip() else "label"
                raise InputError(f"{where}: the {what} has no text. Add it, or remove the row.")
            continue
        if read_label and not label:
            raise InputError(
                f"{where}: the text has no {column.names[0]}, though others in the file do. Add "
                "it, or move the row to a file without any."
            )
        texts = (text, pair) if pair.strip() else (text,)
        samples.append(_Sample(f"{file.id}:{line}", texts, read_label and read_label(label, where)))
    return samples
