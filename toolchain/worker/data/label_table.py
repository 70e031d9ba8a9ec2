"""Parses a CSV of `file,label` as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.listing import File
from toolchain.worker.data.utf8 import read_utf8

_DELIMITERS = (",", ";", "\t", "|", " ")
# In order of preference: beside `label`, a column `class` usually holds names.
_LABEL_HEADERS = ("label", "labels", "classindex", "classidx", "classid", "target", "class")
_ROW_NUMBER_HEADERS = ("id", "imageid", "row", "no", "unnamed0")
# A mark before exactly three digits may separate thousands.
_NUMBER = re.compile(r"\+?\d{1,9}([.,](?!\d{3}$)\d+)?(e\+?0?\d)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    file: str
    label: int


def read_rows(table: File) -> list[Row]:
    """The data rows. Whatever stands above the first of them is a title or the header."""
    text = read_utf8(table, "CSV UTF-8")
    delimiter = max(_DELIMITERS, key=lambda each: _score(table, text, each))
    records = list(_records(table, text, delimiter))
    start = _first_data_row([cells for _, cells in records])
    if start is None:
        found = f" (line {records[-1][0]} is {records[-1][1]})" if records else ""
        raise InputError(
            f"{table.id}: no row has an image's file name and a label{found}. "
            'Write rows such as `images/cat.jpg,281`, and save the file as "CSV UTF-8".'
        )
    header_line, header = records[start - 1] if start else (0, [])
    file_at, label_at, width = _columns(table, header, *records[start])
    if (name := "".join(_names(header)[label_at : label_at + 1])) in _ROW_NUMBER_HEADERS:
        raise InputError(
            f"{table.id}, line {header_line}: the column {name!r} seems to number the rows. "
            "Name the column of class indexes `label`."
        )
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


def _score(table: File, text: str, delimiter: str) -> tuple[int, int]:
    rows = [cells for _, cells in islice(_records(table, text, delimiter), 100) if _is_data(cells)]
    # Spaces also occur in names, so they count only where they set off a number.
    return sum(map(_has_number, rows)), len(rows) if delimiter != " " else 0


def _first_data_row(rows: list[list[str]]) -> int | None:
    """A title may mention an image too, so prefer a row with a number, or under a known header."""
    for at, cells in enumerate(rows):
        headed = at > 0 and any(name in _LABEL_HEADERS for name in _names(rows[at - 1]))
        if any(map(_is_image, cells)) and (headed or _has_number(cells)):
            return at
    return next((at for at, cells in enumerate(rows) if _is_data(cells)), None)


def _names(header: list[str]) -> list[str]:
    """Column names in a plain form. A single cell is a title, not a header."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in header] if len(header) > 1 else []


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _is_data(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(_is_image, cells))


def _columns(table: File, header: list[str], line: int, first: list[str]) -> tuple[int, int, int]:
    """The file's column, the label's column, and how many columns there are."""
    file_at = next(at for at, cell in enumerate(first) if _is_image(cell))
    names = _names(header)
    named = next((name for name in _LABEL_HEADERS if name in names), None)
    columns = [at for at, name in enumerate(names) if name == named and at != file_at]
    columns = columns or [at for at, cell in enumerate(first) if cell and at != file_at]
    if len(columns) != 1:
        raise InputError(
            f"{table.id}, line {line}: it is unclear which cell of {first} is the label. "
            "Add a header row that names exactly one column `label`."
        )
    return file_at, columns[0], len(header) if named else len(first)


def _index(table: File, line: int, value: str) -> int:
    if _NUMBER.fullmatch(value):
        number = Decimal(value.replace(",", "."))
        # A spreadsheet's 1.2E+03 has lost digits; 1.200E+03 has not.
        if number == int(number) and int(number.as_tuple().exponent) <= 0:
            return int(number)
    raise InputError(
        f"{table.id}, line {line}: the label {value!r} is not a class index. Write the class's "
        "position in the model's output as a plain whole number from 0, or remove the row."
    )
