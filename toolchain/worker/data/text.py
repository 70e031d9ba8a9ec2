"""The `text` loader."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import torch

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.class_names import ClassNames, listed_classes
from toolchain.worker.data.label_table import plain_index
from toolchain.worker.data.listing import File, find_labels, find_samples
from toolchain.worker.data.records import (
    TABLE_SUFFIXES,
    Column,
    Record,
    header_delimiter,
    plain_name,
    read_lines,
    read_records,
)
from toolchain.worker.data.stray_inputs import require_no_stray_input
from toolchain.worker.models.repository import config, settings
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.tokenizing import Texts, Tokenizing, as_inputs

_TEXT = Column(("text",))
_PAIR = Column(("text_pair",), is_required=False)
_LABEL = Column(("label", "labels"), is_required=False, is_text=False)
_TARGET = Column(("target", "summary", "translation", "reference"), is_required=False)


class _Sample(NamedTuple):
    id: str
    texts: Texts
    label: float | str | None


_ReadLabel = Callable[[str, str], float | str]  # takes the cell, and where it stands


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
        ignore_columns: Collection[str] = (),
        classes: str | Path | None = None,
    ) -> None:
        self._task, self.app_labels = task, None
        column, read_label = _LABEL, cast(_ReadLabel | None, None)
        if task == "text-classification":
            self.app_labels = names = class_names_for(root, classes, repository)
            read_label = ClassNames(dict(enumerate(names))).index if names and names[1:] else _score
            read_label = read_label if names else plain_index
        elif task == "text-ranking":
            read_label = _score
        elif task == "text2text-generation":
            column, read_label = _TARGET, lambda text, _: text.strip()
        files = text_files(root, glob, classes)
        self._samples = [
            it for file in files for it in _samples(file, column, read_label, ignore_columns)
        ]
        embeds = task == "feature-extraction"
        steps = SentenceSettings.of(repository) if embeds else SentenceSettings()
        self._tokenizing = Tokenizing(repository, tokens, steps, takes_pairs=self._are_pairs())
        self.app_preprocessing = self._tokenizing.described(is_padded=True)
        if not self._samples:
            raise InputError(
                f"The data holds no text, in {files[0].id} or elsewhere. Write one sample on "
                "each line, or check data.source."
            )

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


def single_texts(file: File, task: str, ignored: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each with its name."""
    for name, (text, *pair), _ in _samples(file, _LABEL, None, ignored):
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
    file: File, label: Column, read_label: _ReadLabel | None, ignored: Collection[str]
) -> list[_Sample]:
    if file.id.lower().endswith(TABLE_SUFFIXES):
        return _table_samples(file, label, read_label, ignored)
    return [_Sample(f"{file.id}:{line}", (text,), None) for line, text in lines_of_text(file)]


def lines_of_text(file: File) -> list[tuple[int, str]]:
    lines = read_lines(file)
    if lines and _is_a_header(lines[0][1]):
        raise InputError(
            f"{file.id}, line {lines[0][0]}: this is a table's header, but a .txt file holds one "
            "text on each line. Rename the file to end in .csv or .tsv."
        )
    return lines


def _is_a_header(line: str) -> bool:
    """Prose such as "call, text, email" has commas too, so they need a second known name."""
    known = Column((*_LABEL.names, *_PAIR.names, "id", "idx", "index"))
    return header_delimiter(line, [_TEXT]) == "\t" or bool(header_delimiter(line, [_TEXT, known]))


def text_records(file: File, columns: Sequence[Column], ignored: Collection[str]) -> list[Record]:
    """Refuses any other column that looks like an input."""
    left_out = set(map(plain_name, ignored))
    kept = [
        it
        if it.is_required
        else it._replace(names=tuple(name for name in it.names if plain_name(name) not in left_out))
        for it in columns
    ]
    records = read_records(file, kept)
    others = defaultdict(list)
    for name, cell in (it for record in records for it in record.others.items()):
        others[name].append(cell)
    lacks_pairs = _PAIR in columns and not any(it.values[1] for it in records)
    require_no_stray_input(file.id, others, left_out, could_be_the_pair=lacks_pairs)
    return records


def _table_samples(
    file: File, column: Column, read_label: _ReadLabel | None, ignored: Collection[str]
) -> list[_Sample]:
    records = text_records(file, (_TEXT, _PAIR, column), ignored)
    if not any(it.values[2] for it in records):
        read_label = None
    samples = []
    for line, (text, pair, label), _ in records:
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
