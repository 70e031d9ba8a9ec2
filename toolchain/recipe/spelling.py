"""Suggesting what the user meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def unknown(kind: str, word: str, valid: Iterable[str]) -> str:
    """A message for a `word` that is not among the `valid` ones, with the nearest spelling."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = get_close_matches(word.lower()[:100], by_lower_case, n=1, cutoff=0.5)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "."
    return f"unknown {kind} {word!r}{hint} Valid: {', '.join(by_lower_case.values())}"
