"""Reads every table that users supply (catalogs, queues, job histories), however a spreadsheet saved it."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from nodemanager.files.numbers import Numbers
from nodemanager.files.text import MAX_TABLE_BYTES, quoted, read_lines
from nodemanager.model.errors import InputError

MAX_TITLE_LINES = 100
DELIMITERS = ",;\t|"

_SAMPLE_ROWS = 200
_END = "\0"
"""A marker fed to the CSV parser after the last line. If it ends up in a cell, a quote was left open."""
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")
"""The start of a comment row. A spreadsheet's error value, such as `#DIV/0!`, is not one."""

T = TypeVar("T")
Rename = Callable[[list[str]], list[str]]
"""A function that is given the names in a header, and returns the names by which the columns are read."""


class MissingColumns(InputError):
    """No line of the file is a header with all the required columns."""


class WrongCellCount(InputError):
    """A row has more or fewer cells than the header."""


class Header:
    """The columns of some rows, and the notation of their numbers."""

    def __init__(self, path: Path, line: int, names: Sequence[str]) -> None:
        self.path, self.line, self.names = path, line, names
        self.numbers = Numbers()
        self.repeated_at: list[int] = []
        """The lines, so far, at which the header comes again, as where another file was appended."""
        self.columns: dict[str, int] = {}
        for index, name in enumerate(names):
            if name and self.columns.setdefault(name, index) != index:
                raise self.error(f"column {quoted(name)} is there twice")

    def place(self, line: int) -> str:
        return f"{self.path}:{line}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place(self.line)}: {message}")


class Row:
    """One row of a table, with its cells read by column name.

    An empty or absent cell is an error, unless the method that reads it is given a `default`.
    """

    __slots__ = ("cells", "header", "line")

    def __init__(self, header: Header, line: int, cells: list[str]) -> None:
        self.header, self.line, self.cells = header, line, cells

    def text(self, column: str) -> str:
        """Return the cell without surrounding blanks, or "" if the table has no such column."""
        index = self.header.columns.get(column)
        return "" if index is None else self.cells[index].strip()

    def number(self, column: str, default: float | None = None) -> float:
        """Return the cell as a finite number that is not negative."""
        return self.parse(column, self.header.numbers.number, default)

    def integer(self, column: str, default: int | None = None) -> int:
        """Return the cell as a whole number that is not negative."""
        return self.parse(column, self.header.numbers.integer, default)

    def mib(self, column: str, default: int | None = None, unit: str = "MiB") -> int:
        """Return the cell in MiB. It holds an amount such as `4GiB`, or a plain number of `unit`."""
        return self.parse(column, lambda text: self.header.numbers.mib(text, unit), default)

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
        return InputError(f"{self.header.place(self.line)}: {message}")


class Table(Header):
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
        rename: Rename = list,
        whole: Collection[str] = (),
    ) -> None:
        """Find the header. A caller that has already begun to read the file passes all its `lines`.

        `whole` names the columns of whole numbers, in which `1.500` shows how the file writes thousands.
        """
        lines = lines or read_lines(path, max_bytes)
        line, self.delimiter, self._cells, self.layout = _find_header(path, lines, layouts, rename)
        self.titles = list(map(column_name, self._cells))
        """The columns' names before `rename`."""
        super().__init__(path, line, rename(self.titles))
        records = self._records(lines)
        sample = list(islice(records, _SAMPLE_ROWS))
        named = [
            pair for _, cells in sample for pair in zip(self.titles, map(str.strip, cells), strict=False)
        ]
        self.numbers = Numbers(
            self.delimiter, (cell for _, cell in named), (cell for name, cell in named if name in whole)
        )
        self._rest = chain(sample, records)

    def __iter__(self) -> Iterator[Row]:
        width = max(index for index, title in enumerate(self.titles) if title) + 1
        for line, cells in self._rest:
            if len(cells) < width or "".join(cells[width:]).strip():
                cure = "add the missing ones" if len(cells) < width else "quote any cell that holds it"
                raise WrongCellCount(
                    f"{self.path}:{line}: has {len(cells)} cells separated by {self.delimiter!r} "
                    f"where the header has {width}; {cure}"
                )
            yield Row(self, line, cells)

    def _records(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        # Programs that separate with bars quote nothing, so a quote there is part of the text.
        unquoted = self.delimiter == "|" and not self._cells[0].startswith('"')
        quote = None if unquoted else '"'
        reader = csv.reader(
            chain(lines, [_END]), delimiter=self.delimiter, quotechar=quote, skipinitialspace=True
        )
        line = self.line + 1
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END):
                    if cells == [_END]:
                        return
                    raise csv.Error
                if cells and self._is_header(cells):
                    self.repeated_at.append(line)
                elif "".join(cells).strip() and not _COMMENT.match(cells[0]):
                    yield line, cells
                line = self.line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}:{line}: a quote is left open, or a cell is too long") from error

    def _is_header(self, cells: list[str]) -> bool:
        return column_name(cells[0]) == self.titles[0] and list(map(column_name, cells)) == self.titles


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"\ufeff').strip().lower())


def header_cells(line: str, delimiter: str) -> list[str]:
    """Split a line that may be a header. A delimiter between quotes is part of a column's name."""
    try:
        return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True)) or [""]
    except csv.Error:
        return [""]


def _find_header(
    path: Path, lines: Iterator[str], layouts: Sequence[Sequence[str]], rename: Rename
) -> tuple[int, str, list[str], Sequence[str]]:
    """Return the header's line number, its delimiter, its cells, and the layout that it matches."""
    most, nearest, wanted = 0, f"{path}: has no header line", layouts[0]
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in DELIMITERS:
            cells = line.rstrip("\n").split("|") if delimiter == "|" else header_cells(line, delimiter)
            names = set(rename(list(map(column_name, cells))))
            for layout in layouts:
                missing = [column for column in layout if column not in names]
                if not missing:
                    return number, delimiter, cells, layout
                if (found := len(layout) - len(missing)) > most:
                    most, wanted = found, layout
                    nearest = f"{path}:{number}: the header lacks {', '.join(missing)}"
    raise MissingColumns(f"{nearest}; it needs the columns {','.join(wanted)}")
