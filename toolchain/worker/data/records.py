"""Parses lines of text, and tables with named columns, as people and spreadsheets save them."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.listing import File
from toolchain.worker.data.utf8 import read_utf8

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
_DELIMITERS = (",", ";", "\t", "|")
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_HEADER_WITHIN_LINES = 20


class Column(NamedTuple):
    """Of its `names`, the first that a table has is used."""

    names: tuple[str, ...]
    is_required: bool = True
    is_text: bool = True  # or else JSON may hold any value in it


class Record(NamedTuple):
    """A value for each column that was asked for, which is empty if the row has none."""

    line: int
    values: tuple[str, ...]
    others: dict[str, str]  # the row's other cells, by the name of their column


def read_lines(file: File) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers and without padding."""
    lines = enumerate(_all_lines(file, "UTF-8"), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_records(table: File, columns: Sequence[Column]) -> list[Record]:
    if table.id.lower().endswith(".jsonl"):
        return [_json_record(table, *line, columns) for line in read_lines(table)]
    return _csv_records(table, columns)


def header_delimiter(line: str, columns: Sequence[Column]) -> str | None:
    """What separates the cells of `line`, if it is a header with the required columns."""
    for delimiter in _DELIMITERS:
        names = {plain_name(cell) for cell in line.split(delimiter)}
        if all(names & set(map(plain_name, it.names)) for it in columns if it.is_required):
            return delimiter
    return None


def _all_lines(file: File, save_as: str) -> list[str]:
    text = read_utf8(file, save_as)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{file.id}, line {line}: there is a zero byte, as in UTF-16 or a binary file. "
            f'Save the file as "{save_as}".'
        )
    # Not splitlines(), which also breaks at characters that a text may hold. Files that were
    # joined into one keep a byte order mark at each seam.
    return [line.removeprefix("\ufeff") for line in text.split("\n")]


def plain_name(name: str) -> str:
    return re.sub(r"""[\s_"'-]""", "", name.lower())


def _position(where: str, names: Sequence[str], column: Column) -> int | None:
    plain = [plain_name(name) for name in names]
    for name in column.names:
        if plain.count(plain_name(name)) > 1:
            raise InputError(f"{where}: `{name}` is named twice. Rename or remove one.")
        if plain_name(name) in plain:
            return plain.index(plain_name(name))
    if column.is_required:
        raise InputError(
            f"{where}: there is no `{column.names[0]}` among {list(names)}. Add it, or leave the "
            "file out of the data."
        )
    return None


def _json_record(table: File, line: int, text: str, columns: Sequence[Column]) -> Record:
    where = f"{table.id}, line {line}"
    advice = f'Write one object on each line, such as {{"{columns[0].names[0]}": "..."}}.'
    try:
        row = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: this is not JSON ({error!r}). {advice}") from error
    if not isinstance(row, dict):
        raise InputError(f"{where}: this is not a JSON object. {advice}")
    used = {_position(where, list(row), column) for column in columns}
    others = {
        name: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False)
        for at, (name, it) in enumerate(row.items())
        if at not in used and it is not None
    }
    return Record(line, tuple(_json_value(where, row, column) for column in columns), others)


def _json_value(where: str, row: Mapping[str, object], column: Column) -> str:
    keys = list(row)
    at = _position(where, keys, column)
    if at is None or (value := row[keys[at]]) is None:
        return ""
    if not isinstance(value, str):
        if column.is_text:
            raise InputError(f"{where}: `{keys[at]}` is not a string. Write it as one, in quotes.")
        return json.dumps(value)
    if half := re.search("[\ud800-\udfff]", value):
        raise InputError(f"{where}: {half[0]!a} is only half of a character. Remove it.")
    return value


def _csv_records(table: File, columns: Sequence[Column]) -> list[Record]:
    lines = _all_lines(table, "CSV UTF-8")
    start, delimiter = _find_header(table, lines, columns)
    (header_line, header), *rows = _rows(table, lines, start, delimiter)
    positions = [_position(f"{table.id}, line {header_line}", header, it) for it in columns]
    rows = [row for row in rows if row[1] != header]  # Several exports joined into one file.
    named = max(at for at, name in enumerate(header, 1) if name)
    # Empty cells at the end are padding only if the header or every row has them.
    padded = max(len(header), min((len(cells) for _, cells in rows), default=0))
    for line, cells in rows:
        if len(cells) > padded or any(cells[named:]):
            raise InputError(
                f"{table.id}, line {line}: the row has {len(cells)} cells, but the header names "
                f"{named}. Put double quotes around a text that contains {delimiter!r}."
            )
        if len(cells) < named:
            raise InputError(
                f"{table.id}, line {line}: the row has {len(cells)} of the header's {named} cells. "
                f"Separate them with {delimiter!r}, and put double quotes around a text of "
                "several lines."
            )
    return [
        Record(
            line,
            tuple("" if at is None else cells[at] for at in positions),
            {header[at]: cells[at] for at in range(named) if at not in positions},
        )
        for line, cells in rows
    ]


def _find_header(table: File, lines: list[str], columns: Sequence[Column]) -> tuple[int, str]:
    """Its index and its delimiter. Whatever stands above it is a title."""
    for at, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        if delimiter := header_delimiter(line, columns):
            if delimiter in line:
                return at, delimiter
            # A header of one column does not show the delimiter.
            if stated := _STATED_DELIMITER.fullmatch(lines[0]):
                return at, stated[1]
            return at, "\t" if table.id.lower().endswith(".tsv") else ","
    required = " and ".join(f"`{it.names[0]}`" for it in columns if it.is_required)
    example = ",".join(it.names[0] for it in columns if it.is_required)
    raise InputError(
        f"{table.id}: no header row names {required}. Start the file with a row such as "
        f"`{example}`, or leave it out of the data."
    )


def _rows(
    table: File, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not blank, each with the line that it starts on."""
    # Strict, because otherwise a stray quote vanishes or swallows the rows after it.
    reader = csv.reader(
        (f"{it}\n" for it in lines[start:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    line = start + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{table.id}, line {line}: {error}. Put double quotes around a text that has any, and "
            'double those inside it, as in "a ""good"" film". Use JSON Lines for very long texts.'
        ) from error
