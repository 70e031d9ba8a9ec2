"""Finds the columns of a table of `file,label`, which need no names."""

import re
from decimal import Decimal
from itertools import islice, pairwise
from typing import NamedTuple

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import DELIMITERS, Table, numbered_lines, width_of

# In order of preference: beside `label`, a column `class` usually holds names.
_LABEL_HEADERS = ("label", "labels", "classindex", "classidx", "classid", "target", "class")
_ROW_NUMBER_HEADERS = ("id", "imageid", "row", "no", "unnamed0")
# A mark before exactly three digits may separate thousands.
_NUMBER = re.compile(r"\+?\d{1,9}([.,](?!\d{3}$)\d+)?(e\+?0?\d)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    file: str
    label: int


def read_rows(file: File, classes: ClassNames | None = None) -> list[Row]:
    """The data rows. Whatever stands above the first of them is a title or the header."""
    lines = numbered_lines(file)
    readings = (Table(file.id, lines, it, is_strict=False) for it in (*DELIMITERS, " "))
    table = max(readings, key=lambda it: sum(_likenesses(it)))
    rows, likenesses = list(table.rows()), _likenesses(table)
    if not any(likenesses):
        found = f" (line {rows[-1][0]} is {rows[-1][1]})" if rows else ""
        raise InputError(
            f"{file.id}: no row has an image's file name and a label{found}. "
            'Write rows such as `images/cat.jpg,281`, and save the file as "CSV UTF-8".'
        )
    start = likenesses.index(max(likenesses))
    (header_line, header), (line, first) = rows[start - 1] if start else (0, []), rows[start]
    file_at, names = next(at for at, cell in enumerate(first) if _is_image(cell)), _names(header)
    named = next((name for name in _LABEL_HEADERS if name in names), None)
    columns = [at for at, name in enumerate(names) if name == named and at != file_at]
    columns = columns or [at for at, cell in enumerate(first) if cell and at != file_at]
    if len(columns) != 1:
        raise InputError(
            f"{file.id}, line {line}: it is unclear which cell of {first} is the label. "
            "Add a header row that names exactly one column `label`."
        )
    if (name := dict(enumerate(names)).get(columns[0])) in _ROW_NUMBER_HEADERS:
        raise InputError(
            f"{file.id}, line {header_line}: the column {name!r} seems to number the rows. "
            "Name the column of class indexes `label`."
        )
    width = max(width_of(header if named else first), file_at + 1, columns[0] + 1)
    body = table.body(header, rows[start:], width)
    index = classes.index if classes else plain_index
    return [
        Row(line, it[file_at], index(it[columns[0]], f"{file.id}, line {line}"))
        for line, it in body
    ]


def _likenesses(table: Table) -> list[int]:
    """How much each of the first rows looks like data. A title may mention an image too."""
    rows = [cells for _, cells in islice(table.rows(), 100)]
    return [_likeness(*pair, table.delimiter) for pair in pairwise([[], *rows])]


def _likeness(above: list[str], cells: list[str], delimiter: str) -> int:
    if not any(map(_is_image, cells)):
        return 0
    is_sure = any(map(_NUMBER.fullmatch, cells)) or set(_names(above)) & set(_LABEL_HEADERS)
    # Spaces also occur in names, so they need that evidence.
    return 2 if is_sure else int(delimiter != " " and sum(map(bool, cells)) > 1)


def _names(header: list[str]) -> list[str]:
    """Column names in a plain form. A single cell is a title, not a header."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in header] if width_of(header) > 1 else []


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def plain_index(value: str, where: str) -> int:
    if _NUMBER.fullmatch(value):
        number = Decimal(value.replace(",", "."))
        # A spreadsheet's 1.2E+03 has lost digits; 1.200E+03 has not.
        if number == int(number) and int(number.as_tuple().exponent) <= 0:
            return int(number)
    raise InputError(
        f"{where}: the label {value!r} is not a class index. Write the class's "
        "position in the model's output as a plain whole number from 0, or list the names "
        "in a file under data.args.classes."
    )
