"""Parses a CSV of `file,label` as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.listing import File
from toolchain.worker.errors import InputError

_DELIMITERS = (",", ";", "\t", "|", " ")
# In order of preference: beside `label`, a column `class` usually holds names.
_LABEL_HEADERS = ("label", "labels", "classindex", "classidx", "classid", "target", "class")
# Three zeros after the mark may be a thousand.
_INDEX = re.compile(r"\+?([0-9]{1,9})(?:[.,](?!000$)0+)?")


class Row(NamedTuple):
    line: int
    file: str
    label: int


def read_rows(table: File) -> list[Row]:
    """The data rows. Whatever stands above the first of them is a title or the header."""
    text = _read_text(table)
    delimiter = max(_DELIMITERS, key=lambda each: _score(_records(table, text, each)))
    records = list(_records(table, text, delimiter))
    start = next((at for at, (_, cells) in enumerate(records) if _is_data(cells)), None)
    if start is None:
        found = f" (line {records[-1][0]} is {records[-1][1]})" if records else ""
        raise InputError(
            f"{table.id}: no row has an image's file name and a label{found}. "
            "Write rows such as `images/cat.jpg,281`, with the file's extension."
        )
    header = records[start - 1][1] if start else []
    file_at, label_at, width = _columns(table, header, *records[start])
    rows = []
    for line, cells in records[start:]:
        if cells == header:
            continue  # Several exports joined into one file.
        if len(cells) > width:
            raise InputError(
                f"{table.id}, line {line}: {cells} has more than {width} cells. Remove the extra "
                f"ones, or put quotes around a value that contains {delimiter!r}."
            )
        padded = cells + [""] * width
        rows.append(Row(line, padded[file_at], _index(table, line, padded[label_at])))
    return rows


def _read_text(table: File) -> str:
    try:
        return table.path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{table.id}, line {line}: byte {error.object[error.start]:#04x} is not UTF-8 text. "
            'Save the file as "CSV UTF-8".'
        ) from error


def _records(table: File, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not blank, without padding, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{table.id}, line {line}: {error}. Look for a quote that is never closed."
        ) from error


def _score(records: Iterator[tuple[int, list[str]]]) -> tuple[int, int]:
    rows = [cells for _, cells in islice(records, 100) if _is_data(cells)]
    return sum(any(map(_INDEX.fullmatch, cells)) for cells in rows), len(rows)


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _is_data(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(_is_image, cells))


def _columns(table: File, header: list[str], line: int, first: list[str]) -> tuple[int, int, int]:
    """The file's column, the label's column, and how many columns there are."""
    file_at = next(at for at, cell in enumerate(first) if _is_image(cell))
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    named = next((name for name in _LABEL_HEADERS if name in names), None)
    columns = [at for at, name in enumerate(names) if name == named and at != file_at]
    columns = columns or [at for at, cell in enumerate(first) if cell and at != file_at]
    if len(columns) > 1:
        raise InputError(
            f"{table.id}, line {line}: more than one cell of {first} could be the label. "
            "Add a header row that names exactly one column `label`."
        )
    return file_at, columns[0], len(header) if named and len(header) > 1 else len(first)


def _index(table: File, line: int, value: str) -> int:
    if match := _INDEX.fullmatch(value):
        return int(match[1])
    raise InputError(
        f"{table.id}, line {line}: the label {value!r} is not a class index. Write the class's "
        "position in the model's output as a plain whole number from 0, or remove the row."
    )
