"""How many words have to be changed, added or dropped to turn one text into another."""

from collections.abc import Sequence


def word_errors(said: Sequence[str], written: Sequence[str]) -> int:
    row = list(range(len(written) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for position, other in enumerate(written):
            row.append(min(above[position] + (word != other), above[position + 1] + 1, row[-1] + 1))
    return row[-1]
