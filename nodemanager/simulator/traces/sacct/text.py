"""Splits sacct's text into rows: with delimiters, in columns of fixed width, or as a spreadsheet saved it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

from nodemanager.files.tables import (
    DELIMITERS,
    MAX_TITLE_LINES,
    Header,
    Row,
    Table,
    WrongCellCount,
    column_name,
)
from nodemanager.model.errors import InputError
from nodemanager.simulator.traces.sacct.free_text import FREE_TEXT, Layout
from nodemanager.simulator.traces.sacct.rows import check_fields

MOST_LINES_IN_A_ROW = 1000

_FIELDS = {
    *("jobid", "jobidraw", "jobname", "elapsed", "elapsedraw", "eligible", "exitcode", "nnodes", "ncpus"),
    *("alloccpus", "reqcpus", "reqmem", "reqtres", "alloctres", "reqgres"),
    *("submit", "start", "end", "state", "user", "account", "partition", "timelimit"),
}
"""The common fields, of which a heading has at least two."""
_OTHER_FORMATS_FIELDS = {"runtime", "cpus", "memory_mib", "realtime", "task_id", "st"}
"""Columns of the plain format, of Nextflow and of squeue, which share some names with sacct."""
_NAMES = {field: field for field in _FIELDS} | {"timelimitr": "timelimitraw"}
"""The fields by their names without blanks, or as the usual width cuts them."""
_DELIMITER = re.compile(r"[^\w\s\"%]+|\t")
_RULER = re.compile(r"\s*-+( +-+)*\s*")
_TRES_ENTRY = re.compile(r"(billing|cpu|node|energy|v?mem|pages|\w+/[\w:.-]+)=[\d.]+[KMGTP]?")
_DATE = re.compile(r"\d{4}-\d\d-\d\dT")

_Line = tuple[int, str]


class Heading(NamedTuple):
    """A line that names sacct's fields. Without a delimiter, the columns have fixed widths."""

    names: list[str]
    delimiter: str


class _Splitter(Protocol):
    """Turns the lines under one heading into rows, or into an error for each that makes none."""

    def add(self, number: int, line: str) -> Iterator[Row | InputError]: ...

    def finish(self) -> Iterator[Row | InputError]: ...


def first_heading(head: Sequence[str]) -> Heading | None:
    return next(filter(None, map(_heading, head[: MAX_TITLE_LINES + 1])), None)


def rows(path: Path, lines: Iterator[str], first: Heading) -> Iterator[Row | InputError]:
    """Yield each row, or the reason why it cannot be read. Appended outputs may have other fields."""
    head = list(islice(lines, 2 * MAX_TITLE_LINES))
    lines = chain(head, lines)
    # Between bars, a quote is only a spreadsheet's if the heading has it too.
    quotable = filter(_heading, head) if first.delimiter == "|" else head
    if first.delimiter in tuple(DELIMITERS) and any(f'{first.delimiter}"' in line for line in quotable):
        return _spreadsheet_rows(path, lines, first)
    return _printed_rows(path, enumerate(lines, 1))


def _heading(line: str) -> Heading | None:
    line = line.strip(" \n\ufeff")
    if _DATE.search(line):
        return None
    delimiter = found[0] if (found := _DELIMITER.search(line)) else ""
    names = _usual_names(line.split(delimiter or None))
    known = _FIELDS.intersection(names)
    is_heading = (len(known) >= 2 or names == ["jobid"]) and _OTHER_FORMATS_FIELDS.isdisjoint(names)
    is_sentence = not delimiter and 2 * sum(word[0].isupper() for word in line.split()) <= len(names)
    return Heading(names, delimiter) if is_heading and not is_sentence and line[0] not in "#;" else None


def _usual_names(cells: Iterable[str]) -> list[str]:
    """Return the fields' names. A field that was asked for twice is read where it comes first."""
    names: list[str] = []
    for name in map(column_name, cells):
        name = _NAMES.get(name.replace("_", ""), name)
        names.append("" if name in names else name)
    return names


def _spreadsheet_rows(path: Path, lines: Iterator[str], first: Heading) -> Iterator[Row | InputError]:
    table = Table(path, [name for name in first.names if name in _FIELDS], lines=lines, rename=_usual_names)
    check_fields(table)
    while True:
        try:
            yield from table
            return
        except WrongCellCount as error:
            yield error


def _printed_rows(path: Path, lines: Iterator[_Line]) -> Iterator[Row | InputError]:
    splitter: _Splitter | None = None
    for number, line in lines:
        # Inside a file, a line of free text could name two fields.
        if (heading := _heading(line)) and (not splitter or len(_FIELDS.intersection(heading.names)) > 2):
            if splitter:
                yield from splitter.finish()
            header = Header(path, number, heading.names)
            check_fields(header)
            splitter = _Delimited(header, heading.delimiter) if heading.delimiter else _FixedWidth(header)
        elif splitter:
            yield from splitter.add(number, line.rstrip("\n"))
    if splitter:
        yield from splitter.finish()


class _FixedWidth:
    """Splits lines at the gaps in the line of dashes that sacct prints under the heading."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._columns: list[tuple[int, int]] = []

    def add(self, number: int, line: str) -> Iterator[Row | InputError]:
        if _RULER.fullmatch(line):
            self._columns = [dashes.span() for dashes in re.finditer("-+", line)]
        elif line.strip() and not line.startswith("#"):
            # sacct pads by bytes, and an editor by characters. Pasted text may have lost its alignment.
            by_bytes = self._cut(line.encode().decode("latin-1"))
            cells = (
                self._cut(line) if by_bytes is None or line.isascii() else list(map(_from_bytes, by_bytes))
            )
            if len(cells := cells or line.split()) == len(self._header.names):
                yield Row(self._header, number, cells)
            else:
                yield InputError(f"{self._header.place(number)}: the values are not under their headings")

    def finish(self) -> Iterator[Row | InputError]:
        return iter(())

    def _cut(self, line: str) -> list[str] | None:
        if not self._columns or any(line[end : end + 1].strip() for _, end in self._columns):
            return None
        return [line[start:end] for start, end in self._columns]


def _from_bytes(cell: str) -> str:
    return cell.encode("latin-1").decode(errors="replace")


def _split_at_commas(line: str) -> list[str]:
    """Split a line of `--delimiter=,`. A list of TRES goes on until one of its kinds comes again."""
    cells: list[str] = []
    kinds: set[str] = set()
    for part in line.split(","):
        kind = found[1] if (found := _TRES_ENTRY.fullmatch(part.strip())) else ""
        if kind and kinds and kind not in kinds:
            cells[-1] += f",{part}"
            kinds.add(kind)
        else:
            cells.append(part)
            kinds = {kind} if kind else set()
    return cells


class _Delimited:
    """Splits lines at a delimiter, and joins those that a newline in free text has parted."""

    def __init__(self, header: Header, delimiter: str) -> None:
        self._header, self._delimiter = header, delimiter
        self._layout = Layout(header.names, delimiter)
        named = [name for name in header.names if name]
        self._has_text_at_an_end = bool({named[0], named[-1]} & FREE_TEXT)
        self._begun: list[str] = []
        """The cells so far of a row that goes on in the next line."""
        self._begun_at = 0

    def add(self, number: int, line: str) -> Iterator[Row | InputError]:
        cells = _split_at_commas(line) if self._delimiter == "," else line.split(self._delimiter)
        if fields := self._layout.fields(cells):
            yield from self.finish()
            if any(map(str.strip, fields)):
                yield Row(self._header, number, fields)
            return
        if self._begun:
            joined = [*self._begun[:-1], f"{self._begun[-1]} {cells[0]}", *cells[1:]]
            if fields := self._layout.fields(joined):
                self._begun = []
                yield Row(self._header, self._begun_at, fields)
                return
            is_another_row = len(cells) >= len(self._header.names)
            if not is_another_row and number - self._begun_at < MOST_LINES_IN_A_ROW:
                self._begun = joined
                return
            yield from self.finish()
        if self._layout.may_start_row(cells):
            self._begun, self._begun_at = cells, number
        elif line.strip(self._delimiter + " ") and not line.startswith("#"):
            yield from self._leftover(number, cells)

    def finish(self) -> Iterator[Row | InputError]:
        cells, self._begun = self._begun, []
        if cells:
            yield from self._leftover(self._begun_at, cells, is_row=self._header.names[0] not in FREE_TEXT)

    def _leftover(self, number: int, cells: list[str], is_row: bool = False) -> Iterator[Row | InputError]:
        """Yield what is to be made of cells that fit no row. The rest of a row's last text makes nothing."""
        width = len(self._header.names)
        if self._has_text_at_an_end and not is_row and not any(map(_DATE.match, cells)):
            return
        if len(cells) == width:
            yield Row(self._header, number, cells)  # Reading it will name the field that is wrong.
        else:
            yield InputError(
                f"{self._header.place(number)}: has {len(cells)} values where the heading has {width} fields"
            )
