"""Reads every table that users supply (catalogs, queues, job histories), however a spreadsheet saved it."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from nodemanager.files.text import MAX_TABLE_BYTES, quoted, read_lines
from nodemanager.files.units import parse_mib
from nodemanager.model.errors import InputError

MAX_TITLE_LINES = 100

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_END = "\0"
"""A marker fed to the CSV parser after the last line. If it ends up in a cell, a quote was left open."""
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")
"""The start of a comment row. A spreadsheet's error value, such as `#DIV/0!`, is not one."""
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"[-+]?\d+([.,])\d+")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([., '\u2019\u00a0\u202f])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_NUMBER_AND_UNIT = re.compile(r"(.*\d)\s*([a-zA-Z]{1,3})")

T = TypeVar("T")


class MissingColumns(InputError):
    """No line of the file is a header with all the required columns."""


class WrongCellCount(InputError):
    """A row has more or fewer cells than the header."""


class Row:
    """One row of a table, with its cells read by column name.

    An empty or absent cell is an error, unless the method that reads it is given a `default`.
    """

    __slots__ = ("_cells", "_table", "line")

    def __init__(self, table: "Table", line: int, cells: list[str]) -> None:
        self._table, self.line, self._cells = table, line, cells

    def text(self, column: str) -> str:
        """Return the cell without surrounding blanks, or "" if the table has no such column."""
        index = self._table.columns.get(column)
        return "" if index is None else self._cells[index].strip()

    def number(self, column: str, default: float | None = None) -> float:
        """Return the cell as a finite number that is not negative."""
        return self.parse(column, self._table.read_number, default)

    def integer(self, column: str, default: int | None = None) -> int:
        """Return the cell as a whole number that is not negative."""
        return self.parse(column, self._table.read_integer, default)

    def mib(self, column: str, default: int | None = None, unit: str = "MiB") -> int:
        """Return the cell in MiB. It holds an amount such as `4GiB`, or a plain number of `unit`."""
        return self.parse(column, lambda text: self._table.read_mib(text, unit), default)

    def parse(self, column: str, parser: Callable[[str], T], default: T | None = None) -> T:
        """Return the cell as `parser` reads it. `parser` raises ValueError, with the fix as its message."""
        if not (text := self.text(column)):
            if default is None:
                raise self.error(f"{column} is empty; give it a value")
            return default
        try:
            return parser(text)
        except ValueError as error:
            raise self.error(f"{column} is {quoted(text)}: {error}") from error

    def error(self, message: str) -> InputError:
        return InputError(f"{self._table.path}:{self.line}: {message}")


class Table:
    """A table whose rows can be iterated once.

    The header is the first line that has all the columns of one of `layouts`. Column names are matched in
    lower case, with `_` for blanks and hyphens. Blank rows, rows that start with `#` and repeats of the
    header are skipped.
    """

    def __init__(
        self,
        path: Path,
        *layouts: Sequence[str],
        max_bytes: int = MAX_TABLE_BYTES,
        lines: Iterator[str] | None = None,
    ) -> None:
        """Find the header. A caller that has already begun to read the file passes all its `lines`."""
        self.path = path
        lines = lines or read_lines(path, max_bytes)
        self.header_line, self.delimiter, self._header, self.layout = _find_header(path, lines, layouts)
        self.columns = self._index_columns()
        records = self._records(lines)
        sample = list(islice(records, _SAMPLE_ROWS))
        self._decimal_mark = _decimal_mark(cell.strip() for _, cells in sample for cell in cells)
        self._rest = chain(sample, records)

    def __iter__(self) -> Iterator[Row]:
        width = max(self.columns.values()) + 1
        for line, cells in self._rest:
            if len(cells) < width or "".join(cells[width:]).strip():
                cure = "add the missing ones" if len(cells) < width else "quote any cell that holds it"
                raise WrongCellCount(
                    f"{self.path}:{line}: has {len(cells)} cells separated by {self.delimiter!r} "
                    f"where the header has {width}; {cure}"
                )
            yield Row(self, line, cells)

    def read_number(self, text: str) -> float:
        plain = text if text.isdecimal() else self._plain(text)
        try:
            number = float(plain)
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e18 or "_" in plain:
            raise ValueError("write a number that is not negative, such as 12 or 0.5")
        return number

    def read_integer(self, text: str) -> int:
        number = self.read_number(text if text.isdecimal() else _as_thousands(text))
        if not number.is_integer():
            raise ValueError("write a whole number")
        return int(number)

    def read_mib(self, text: str, unit: str) -> int:
        if match := _NUMBER_AND_UNIT.fullmatch(text):
            text, unit = match.groups()
        if unit == "MiB":
            return math.ceil(self.read_number(text if text.isdecimal() else _as_thousands(text)))
        return parse_mib(f"{self.read_number(text):f}{unit}")

    def _plain(self, text: str) -> str:
        """Return the number with a decimal point and no thousands separators."""
        if either := _EITHER_MARK.fullmatch(text):
            mark = either[1]
            if not self._decimal_mark and mark == "," and self.delimiter != ";":
                whole, fraction = text.replace(",", ""), text.replace(",", ".")
                raise ValueError(f"that is ambiguous; write {whole} or {fraction}")
            is_decimal = self._decimal_mark in ("", mark)
            return text.replace(mark, "." if is_decimal else "")
        if grouped := _GROUPED.fullmatch(text):
            return f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
        return text.replace(",", ".")

    def _index_columns(self) -> dict[str, int]:
        columns: dict[str, int] = {}
        for index, name in enumerate(map(_column_name, self._header)):
            if name and columns.setdefault(name, index) != index:
                raise InputError(f"{self.path}:{self.header_line}: column {quoted(name)} is there twice")
        return columns

    def _records(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        # Slurm separates with bars and quotes nothing, so a quote there is part of a job's name.
        unquoted = self.delimiter == "|" and not self._header[0].startswith('"')
        quote = None if unquoted else '"'
        reader = csv.reader(
            chain(lines, [_END]), delimiter=self.delimiter, quotechar=quote, skipinitialspace=True
        )
        line = self.header_line + 1
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END):
                    if cells == [_END]:
                        return
                    raise csv.Error
                if "".join(cells).strip() and not _COMMENT.match(cells[0]) and cells != self._header:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}:{line}: a quote is left open, or a cell is too long") from error


def _as_thousands(text: str) -> str:
    """Drop a thousands separator from a whole number.

    `4,096` and `4.096` are both 4096, but `4.000` may mean 4 and is left alone.
    """
    either = _EITHER_MARK.fullmatch(text)
    return text.replace(either[1], "") if either and not text.endswith("000") else text


def _decimal_mark(cells: Iterable[str]) -> str:
    """Return the decimal mark that the unambiguous cells use, or "" if they show none, or both."""
    fractions = (_FRACTION.fullmatch(cell) for cell in cells if not _EITHER_MARK.fullmatch(cell))
    marks = {fraction[1] for fraction in fractions if fraction}
    return marks.pop() if len(marks) == 1 else ""


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"\ufeff').strip().lower())


def _find_header(
    path: Path, lines: Iterator[str], layouts: Sequence[Sequence[str]]
) -> tuple[int, str, list[str], Sequence[str]]:
    """Return the header's line number, its delimiter, its cells, and the layout that it matches."""
    most, nearest = 0, ""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in _DELIMITERS:
            cells = line.rstrip("\n").split(delimiter)
            names = set(map(_column_name, cells))
            for layout in layouts:
                missing = [column for column in layout if column not in names]
                if not missing:
                    return number, delimiter, cells, layout
                if (found := len(layout) - len(missing)) > most:
                    most, nearest = found, f"{path}:{number}: the header lacks {', '.join(missing)}"
    wanted = ",".join(layouts[0])
    raise MissingColumns(f"{nearest or f'{path}: has no header line'}; it needs the columns {wanted}")
