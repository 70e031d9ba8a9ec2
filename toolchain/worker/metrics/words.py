"""The words of a transcript, and how many have to change to turn one text into another."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import regex

from toolchain.worker.metrics.base import Answer, Ratio

_ASIDE = regex.compile(r"\[[^\]]*\]|<[^>]*>|\([^)]*\)")  # as in [music]
_INVISIBLE = regex.compile(r"[\p{Format}--\u200b]", regex.V1)  # that one parts words
# Scripts without spaces between words. Complex_Context is Thai, Lao, Khmer and Burmese.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]"
# A mark, such as a vowel sign of Hindi, stays with its letter.
_UNIT = regex.compile(
    rf"[[\p{{L}}\p{{N}}]&&{_UNSPACED}]\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+",
    regex.V1,
)


def words_of(text: str) -> list[str]:
    """Without case and punctuation. Where a script has no spaces, each character is a word."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).lower())
    return list(_UNIT.findall(_ASIDE.sub("", text)))


def word_errors(said: Sequence[str], written: Sequence[str]) -> int:
    row = list(range(len(written) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for position, other in enumerate(written):
            row.append(min(above[position] + (word != other), above[position + 1] + 1, row[-1] + 1))
    return row[-1]


class WordErrorRate(Ratio):
    is_against_float = counts_hits = False

    def observe(self, answer: Answer) -> Any:
        task = answer.task
        wanted = task.text_of(answer.by_float) if self.is_against_float else answer.label
        if not isinstance(wanted, str) or (text := task.text_of(answer.result)) is None:
            return None
        said, written = (
            words_of(it) if (own := task.words_in(it)) is None else own for it in (wanted, text)
        )
        errors = word_errors(said, written)
        counted = len(said) - errors if self.counts_hits else errors
        return [100 * counted, len(said)] if said or self.is_against_float else None


class WordAccuracy(WordErrorRate):
    counts_hits = True


class ErrorsAgainstFloat(WordErrorRate):
    is_against_float = True


class WordsAsFloat(WordErrorRate):
    is_against_float = counts_hits = True
