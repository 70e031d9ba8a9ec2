"""The span of a context that answers a question, and how SQuAD scores it."""

import re
import string
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from toolchain.worker.core.trees import named_tensors
from toolchain.worker.metrics.base import Answer, Ratio

_MOST_TOKENS = 30
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Span(NamedTuple):
    first: int
    last: int
    score: float


def best_span(result: Any, allowed: torch.Tensor) -> Span:
    outputs = list(named_tensors(result).values())[:2]
    starts, ends = (it[0].double().masked_fill(~allowed, -torch.inf).softmax(0) for it in outputs)
    chances = (starts[:, None] * ends).nan_to_num(0).triu().tril(_MOST_TOKENS - 1)
    first, last = divmod(int(chances.argmax()), len(ends))
    return Span(first, last, float(chances[first, last]))


def characters_of(result: Any, offsets: list[Any]) -> Span:
    """`offsets` has the characters of each token of the context, and None for the others."""
    first, last, score = best_span(result, torch.tensor([it is not None for it in offsets]))
    start, end = (offsets[it] or (0, 0) for it in (first, last))
    return Span(start[0], end[1], score)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _given(result: Any, answer: Answer) -> list[Any]:
    """Its words, or without the context the places of its tokens."""
    if isinstance(label := answer.label, Mapping):
        start, end, _ = characters_of(result, label["offsets"])
        return _words(label["context"][start:end])
    mask = answer.task.mask_in(answer.inputs)
    every = torch.ones(next(iter(named_tensors(result).values())).shape[1], dtype=torch.bool)
    first, last, _ = best_span(result, every if mask is None else mask[0])
    return [*range(first, last + 1)]


class AnswerF1(Ratio):
    def observe(self, answer: Answer) -> Any:
        if answer.task.read["outputs"] != 2 or not (right := self._right(answer)):
            return None
        given = _given(answer.result, answer)
        return [100 * max(self._score(given, it) for it in right), 1]

    def _right(self, answer: Answer) -> list[list[Any]]:
        """A loader of the user's own gives the answer's first and last token."""
        if isinstance(label := answer.label, Mapping):
            return [*map(_words, label["answers"])]
        return [] if label is None else [[*range(int(label[0]), int(label[1]) + 1)]]

    def _score(self, given: list[Any], right: list[Any]) -> float:
        shared = (Counter(given) & Counter(right)).total()
        return 2 * shared / (len(given) + len(right)) if given or right else 1


class ExactMatch(AnswerF1):
    def _score(self, given: list[Any], right: list[Any]) -> float:
        return given == right


class AnswersAsFloat(AnswerF1):
    def _right(self, answer: Answer) -> list[list[Any]]:
        return [_given(answer.by_float, answer)]
