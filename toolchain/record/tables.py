"""The report's tables, and how a value is shown in one.

A manifest can come from a stranger, so whatever reads a value here takes anything.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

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
    heads = [Cell(it.lstrip(">"), "figure" * it.startswith(">")) for it in columns.split("|")]
    cells = [[_cell(it, head) for it, head in zip(row, heads, strict=True)] for row in rows]
    return Table(title, heads, cells, note)


def _cell(value: object, head: Cell) -> Cell:
    text, style, below = value if isinstance(value, Cell) else Cell(value)
    return Cell(_NONE if text in (None, "") else text, f"{style} {head.style}".strip(), below)


def as_map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_maps(value: object) -> list[dict[str, Any]]:
    return [as_map(it) for it in value] if isinstance(value, list) else []


def _float(value: object) -> float | None:
    if isinstance(value, int):
        return float(value) if abs(value) < 2**64 else None
    return value if isinstance(value, float) else None


def figure(value: object, spec: str, unit: str = "") -> str:
    return _NONE if (number := _float(value)) is None else f"{number:{spec}}{unit}"


def decibels(value: object) -> str:
    return figure(value, ".1f", " dB")


def size(value: object) -> str:
    return _NONE if (number := _float(value)) is None else format_size(number)


def counted(number: object, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
