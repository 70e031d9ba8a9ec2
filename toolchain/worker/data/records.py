"""Reads lines of text and tables, as people and spreadsheets save them."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from toolchain.worker.core.errors import InputError
from toolchain.worker.data import parquet
from toolchain.worker.data.listing import File

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
DELIMITERS = (",", ";", "\t", "|")
HEADER_WITHIN_LINES = 20
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++"""
_FENCE = "```"
_Row = tuple[int, list[str]]  # the line that it starts on, and its cells


class Column(NamedTuple):
    """Of its `names`, the first that a table has is used."""

    names: tuple[str, ...]
    is_required: bool = True
    is_text: bool = True  # or else JSON may hold any value in it
    if_missing: str = "Add it, or leave the file out of the data."


class Record(NamedTuple):
    """A value for each column that was asked for, which is empty if the row has none."""

    line: int
    values: tuple[str, ...]
    others: dict[str, str]  # the row's other cells, by the name of their column


class Table(NamedTuple):
    id: str
    lines: list[tuple[int, str]]
    delimiter: str
    is_strict: bool  # for prose, where a stray quote or delimiter would change a sample unnoticed

    def rows(self) -> Iterator[_Row]:
        """Those that are not blank."""
        return ((line, it) for line, raw in self._split() if any(it := list(map(str.strip, raw))))

    def body(self, header: list[str], rows: list[_Row], width: int) -> Iterator[_Row]:
        """`rows` with `width` cells each."""
        if sum(map(bool, header)) > 1:  # Exports that were joined into one file repeat it.
            rows = [row for row in rows if row[1][:width] != header[:width]]
        # Empty cells at the end are padding only if the header or every row has them.
        padded = max(len(header), min((len(cells) for _, cells in rows), default=0))
        for line, cells in rows:
            if any(cells[width:]) or (self.is_strict and not width <= len(cells) <= padded):
                raise InputError(
                    f"{self.id}, line {line}: the row has {len(cells)} cells, not {width}. Put "
                    f"{self.delimiter!r} between cells, and double quotes around a value that "
                    "contains one or has several lines."
                )
            yield line, (cells + [""] * width)[:width]

    def _split(self) -> Iterator[_Row]:
        start = 0
        while start < len(self.lines):
            cells, length = self._row_from(start)
            yield self.lines[start][0], cells
            start += length

    def _row_from(self, start: int) -> tuple[list[str], int]:
        """Its cells, and how many lines they take."""
        texts = (f"{self.lines[at][1]}\n" for at in range(start, len(self.lines)))
        reader = csv.reader(
            texts, delimiter=self.delimiter, skipinitialspace=True, strict=self.is_strict
        )
        with suppress(csv.Error):
            cells, taken = next(reader), self.lines[start : start + reader.line_num]
            whole_rows = sum(text.count("\t") + 1 >= width_of(cells) > 1 for _, text in taken)
            if self.delimiter != "\t" or whole_rows < 2:
                return cells, len(taken)
        line, text = self.lines[start]
        # Many programs write TSV without quoting, so a quote that is stray or joins rows is text.
        if self.delimiter == "\t":
            return text.split("\t"), 1
        raise InputError(
            f"{self.id}, line {line}: a quote is stray or never closed, or a text is too long. "
            "Put double quotes around a text that has any, and double those inside it, as in "
            '"a ""good"" film". Use JSON Lines for very long texts.'
        )


def read_text(file: File, save_as: str) -> str:
    """`save_as` is what the program that wrote the file calls UTF-8."""
    advice = f'Save the file as "{save_as}".'
    try:
        text = file.path.read_text("utf-8")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise InputError(f"{file.id}, line {line}: byte {byte:#x} is not UTF-8. {advice}") from None
    if "\0" in text:
        raise InputError(f"{file.id} has a zero byte, as UTF-16 and binary files do. {advice}")
    return text.removeprefix("\ufeff")


def numbered_lines(file: File, save_as: str = "CSV UTF-8") -> list[tuple[int, str]]:
    text = read_text(file, save_as)
    # Not splitlines(), which also breaks at characters that a text may hold. Files that were
    # joined into one keep a byte order mark at each seam.
    return [(at, line.removeprefix("\ufeff")) for at, line in enumerate(text.split("\n"), 1)]


def read_lines(file: File) -> list[tuple[int, str]]:
    """The lines that are not blank, without padding."""
    return [(at, line.strip()) for at, line in numbered_lines(file, "UTF-8") if line.strip()]


def read_records(file: File, columns: Sequence[Column]) -> list[Record]:
    if parquet.is_parquet(file):
        return _typed_records(file, enumerate(parquet.rows(file), 1), columns)
    if file.id.lower().endswith(".jsonl"):
        rows_of_json = ((at, _json_row(file, at, it, columns)) for at, it in read_lines(file))
        return _typed_records(file, rows_of_json, columns)
    table = _from_its_header(file, columns)
    (line, header), *rows = table.rows()
    positions = [_position(f"{file.id}, line {line}", header, it) for it in columns]
    body = table.body(header, rows, width_of(header))
    return [_record(line, header, cells, positions) for line, cells in body]


def header_delimiter(line: str, columns: Sequence[Column]) -> str | None:
    """What separates the cells of `line`, if it is a header with the required columns."""
    for delimiter in DELIMITERS:
        names = {plain_name(cell) for cell in line.split(delimiter)}
        if all(names & set(map(plain_name, it.names)) for it in columns if it.is_required):
            return delimiter
    return None


def as_a_value(cell: str) -> Any:
    """A list or a mapping, as JSON, Python or numpy prints it. Anything else stays text."""
    if cell.lstrip()[:1] not in ("[", "{"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # numpy leaves out the commas, and Python would then join neighbouring strings.
    if re.fullmatch(rf"\[\s*+(?:(?:{_ITEM})\s*+)*+\]", cell.strip()):
        cell = f"[{','.join(re.findall(_ITEM, cell))}]"
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(
            re.sub(r"array\((\[.*?\])(?:,\s*dtype=\w+)?\)", r"\1", cell.strip(), flags=re.DOTALL)
        )
    return cell


def as_a_list(cell: str) -> list[str] | None:
    return [*map(str, it)] if isinstance(it := as_a_value(cell), list) else None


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
            f"{where}: there is no `{column.names[0]}` among {list(names)}. {column.if_missing}"
        )
    return None


def width_of(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _record(
    line: int, names: Sequence[str], cells: list[str], positions: list[int | None]
) -> Record:
    others = {names[at]: cell for at, cell in enumerate(cells) if at not in positions}
    return Record(line, tuple("" if at is None else cells[at] for at in positions), others)


def _json_row(file: File, line: int, text: str, columns: Sequence[Column]) -> dict[str, Any]:
    where = f"{file.id}, line {line}"
    advice = f'Write one object on each line, such as {{"{columns[0].names[0]}": "..."}}.'
    try:
        row = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: this is not JSON ({error!r}). {advice}") from error
    if not isinstance(row, dict):
        raise InputError(f"{where}: this is not a JSON object. {advice}")
    return row


def _typed_records(
    file: File, rows: Iterable[tuple[int, dict[str, Any]]], columns: Sequence[Column]
) -> list[Record]:
    records, known = [], dict[tuple[str, ...], list[int | None]]()
    for line, row in rows:
        where, names = f"{file.id}, line {line}", tuple(row)
        if names not in known:
            known[names] = [_position(where, names, it) for it in columns]
        values = ["" if it is None else it for it in row.values()]
        cells = [it if isinstance(it, str) else _as_json(it) for it in values]
        for column, at in zip(columns, known[names], strict=True):
            if at is not None and column.is_text and not isinstance(values[at], str):
                raise InputError(f"{where}: `{names[at]}` is not a string. Store it as one.")
            if at is not None and (half := re.search("[\ud800-\udfff]", cells[at])):
                raise InputError(f"{where}: {half[0]!a} is only half of a character. Remove it.")
        records.append(_record(line, names, cells, known[names]))
    return records


def _as_json(value: Any) -> str:
    """Parquet also has bytes, such as a whole photo, and dates and decimals."""
    return json.dumps(
        value, ensure_ascii=False, default=lambda it: None if isinstance(it, bytes) else str(it)
    )


def _from_its_header(file: File, columns: Sequence[Column]) -> Table:
    """Whatever stands above the header is a title."""
    lines = numbered_lines(file)
    top = lines[:HEADER_WITHIN_LINES]
    headers = [(at, text, it) for at, text in top if (it := header_delimiter(text, columns))]
    if not headers:
        required = [it for it in columns if it.is_required]
        names = "` and `".join(it.names[0] for it in required)
        raise InputError(f"{file.id}: no header row names `{names}`. {required[0].if_missing}")
    # In a table of one column, a comma is part of the text, so a control character stands in.
    unseen = "\t" if file.id.lower().endswith(".tsv") else "\x1f"
    delimiter = next((it for _, text, it in headers if it in text), unseen)
    above, rows = lines[: headers[0][0] - 1], lines[headers[0][0] - 1 :]
    last = next(it for it in reversed(rows) if it[1].strip())
    if last[1].strip() == _FENCE and any(text.startswith(_FENCE) for _, text in above):
        rows.remove(last)  # the table was copied from Markdown
    return Table(file.id, rows, delimiter, is_strict=True)
