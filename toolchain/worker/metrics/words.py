"""The words of a transcript, and how many have to change to turn one text into another."""

import unicodedata
from collections.abc import Sequence

import regex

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
