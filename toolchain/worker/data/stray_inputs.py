"""Finds a column that looks like an input of the model, and that the loader would leave out."""

import re
from collections.abc import Collection, Mapping, Sequence

import regex

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.records import plain_name

# As `plain_name` writes them.
_INPUT = re.compile(
    r"(first|second|other)?(text|sentence|sent|seq|sequence|input|question|passage|doc|document)"
    r"(pair|\d+|[ab])?|query|context|premise|hypothesis|answer|candidate|pair|title|body|content"
    r"|prompt|instruction|response|completion|messages|anchor|tokens"
    r"|inputids|attentionmask|tokentypeids"
)
_BOOKKEEPING = re.compile(
    r".*(label|note|comment|author|user|name|date|time|url|path|licen[cs]e|category|topic).*"
    r"|id|source|class|tags?|location"
)
# Three words, or as much of a script without spaces.
_PROSE = regex.compile(
    r"(\p{L}\S*+\s+){2}\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]{8}"
)
_CHARACTERS_READ = 200


def require_no_stray_input(
    table: str,
    others: Mapping[str, Sequence[str]],
    ignored: Collection[str],
    *,
    could_be_the_pair: bool,
) -> None:
    """`others` has the cells of each column that is not read. `ignored` has plain names."""
    for name, cells in others.items():
        if plain_name(name) not in ignored and _is_an_input(name, cells):
            as_a_pair = (
                "If it is the second text of a pair, name it as "
                "`text_pair` under `data.args.columns`. "
            )
            raise RecipeMismatch(
                f"{table}: the column {name!r} looks like an input, which the model would not get. "
                f"{as_a_pair if could_be_the_pair else ''}If it belongs to the text, join it into "
                "`text`. If the model does not need it, name it under `data.args.ignore_columns`."
            )


def _is_an_input(name: str, cells: Sequence[str]) -> bool:
    filled = [it for it in cells if it.strip()]
    if not filled or _BOOKKEEPING.fullmatch(plain_name(name)):
        return False
    if _INPUT.fullmatch(plain_name(name)):
        return True
    return 2 * sum(bool(_PROSE.search(it[:_CHARACTERS_READ])) for it in filled) > len(filled)
