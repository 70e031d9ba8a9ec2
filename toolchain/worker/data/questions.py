"""The `text` loader for question-answering: a question, and a context that holds its answer."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.listing import find_samples
from toolchain.worker.data.records import TABLE_SUFFIXES, Column, as_a_value
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.tokenizing import Tokenizing, as_inputs

_COLUMNS = (
    Column(("question",)),
    Column(("context",)),
    Column(("answers", "answer", "answer_text"), is_required=False, is_text=False),
)
_BESIDE_THE_QUESTION = ("title",)  # of the article, in SQuAD


class _Sample(NamedTuple):
    id: str
    where: str
    texts: tuple[str, str]
    answers: list[str]


class Questions:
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
        classes: object = None,
    ) -> None:
        self._tokenizing = Tokenizing(
            repository, tokens, SentenceSettings(), takes_pairs=True, truncation="only_second"
        )
        self.app_preprocessing = self._tokenizing.described(is_padded=True)
        choice = Choice(columns or {}, ignore_columns)
        self._samples = [
            _sample(file.id, line, *values)
            for file in find_samples(root, glob, TABLE_SUFFIXES, "table of questions")
            for line, values, _ in choice.records(file, _COLUMNS, _BESIDE_THE_QUESTION)
        ]

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor, ...], dict[str, Any]]:
        _, where, texts, answers = self._samples[index]
        if not self._tokenizing.leaves_room(texts[0]):
            raise InputError(
                f"{where}: the question leaves no room for the context. Raise data.args.tokens."
            )
        rows, offsets = self._tokenizing.located(texts)
        seen = texts[1][: max((it[1] for it in offsets if it), default=0)]
        answers = answers if any(_holds(seen, it) for it in answers) else []  # it was cut off
        return as_inputs(rows), {"context": texts[1], "offsets": offsets, "answers": answers}

    def sample_id(self, index: int) -> str:
        return self._samples[index].id

    def is_truncated(self, index: int) -> bool:
        return self._tokenizing.truncates(self._samples[index].texts)


def _holds(context: str, answer: str) -> bool:
    return "".join(answer.casefold().split()) in "".join(context.casefold().split())


def _sample(file: str, line: int, question: str, context: str, written: str) -> _Sample:
    where = f"{file}, line {line}"
    for name, text in (("question", question), ("context", context)):
        if not text.strip():
            raise InputError(f"{where}: there is no {name}. Add it, or remove the row.")
    stated = written if _holds(context, written) and written != "[]" else as_a_value(written)
    stated = stated.get("text", []) if isinstance(stated, dict) else stated
    each = (
        it.get("text", "") if isinstance(it, dict) else it
        for it in (stated if isinstance(stated, list) else [stated])
    )
    answers = [text for it in each if (text := str(it).strip())]
    if answers and not any(_holds(context, it) for it in answers):
        raise InputError(
            f"{where}: the answer {answers[0][:60]!r} is not in the context, from which this task "
            "takes it. Copy it from there, or leave it empty."
        )
    return _Sample(f"{file}:{line}", where, (question.strip(), context), answers)
