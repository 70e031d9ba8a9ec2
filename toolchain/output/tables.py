"""The report's tables, and how a value is shown in one."""

from collections.abc import Iterable
from typing import NamedTuple

from toolchain.recipe.units import format_size

_NONE = "\N{EM DASH}"


class Cell(NamedTuple):
    text: object
    style: str = ""
    below: object = ""


class Table(NamedTuple):
    title: str
    columns: list[Cell]
    rows: list[list[Cell]]
    note: str


def table(title: str, columns: str, rows: Iterable[Iterable[object]], note: str = "") -> Table:
    """`columns` is as in `Name|>Figure`, where `>` aligns one to the right."""
    heads = [
        Cell(it.lstrip(">"), "figure" if it.startswith(">") else "") for it in columns.split("|")
    ]
    cells = [[_cell(it, head) for it, head in zip(row, heads, strict=True)] for row in rows]
    return Table(title, heads, cells, note)


def _cell(value: object, head: Cell) -> Cell:
    text, style, below = value if isinstance(value, Cell) else Cell(value)
    return Cell(_NONE if text in (None, "") else text, f"{style} {head.style}".strip(), below)


def _float(value: float | None) -> float | None:
    """A manifest can come from a stranger, with an integer that no float holds."""
    return None if value is None or abs(value) >= 2**64 else float(value)


def figure(value: float | None, spec: str, unit: str = "") -> str:
    return _NONE if (number := _float(value)) is None else f"{number:{spec}}{unit}"


def decibels(value: float | None) -> str:
    return figure(value, ".1f", " dB")


def size(value: int | None) -> str:
    return _NONE if (number := _float(value)) is None else format_size(number)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
