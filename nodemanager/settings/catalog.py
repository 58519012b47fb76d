"""Reads a pool's sizes from a catalog, which is a table with our columns or a public price list."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from nodemanager.files.tables import MissingColumns, Row, Table
from nodemanager.files.text import MAX_SETTINGS_BYTES, is_json, quoted, read_pieces, split_lines
from nodemanager.model.errors import InputError
from nodemanager.settings.names import Name
from nodemanager.settings.price_columns import OUR_COLUMNS, our_names
from nodemanager.settings.price_list import PriceList
from nodemanager.settings.problems import describe, nearest
from nodemanager.settings.schema import Size

COLUMNS = ("name", "cpus", "cores", "memory_mib", "gpus", "scratch_gb", "price")
EXTRA_COLUMNS = ("gpu_type", "spot_price", "interruptions", "features", "sockets")
MAX_SIZES = 100_000
"""The most sizes that catalogs may give to all pools together."""

_REQUIRED = ("name", "cpus", "memory_mib", "price")
_CURE = "make one with `nodemanager sizes > catalog.csv`"


class CatalogFile(NamedTuple):
    """The sizes in a catalog, what was left out or is in doubt, and the currencies that it names."""

    sizes: dict[str, Size]
    remarks: list[str]
    currencies: set[str]

    def warnings(self, currency: str) -> list[str]:
        """Return the remarks, and one for each currency that is not the configuration's."""
        return self.remarks + [
            f"has prices in {other}, which are shown as {currency}; set `currency: {other}`"
            for other in sorted(self.currencies - {currency})
        ]


def read_catalog(path: Path) -> dict[str, Size]:
    return read_catalog_file(path).sizes


def read_catalog_file(path: Path) -> CatalogFile:
    table = _table(path)
    if OUR_COLUMNS.issubset(table.titles):
        _refuse_misspelt_columns(table)
        return CatalogFile(_sizes(table, _size), [], set())
    listed = PriceList(table)
    return CatalogFile(_sizes(table, listed.size, may_repeat=True), listed.remarks, listed.currencies)


def _table(path: Path) -> Table:
    pieces = read_pieces(path, MAX_SETTINGS_BYTES)
    start = next(pieces, "")
    if is_json(start):
        raise InputError(f"{path}: is JSON, and a catalog is a table of {','.join(_REQUIRED)}; {_CURE}")
    lines = split_lines(path, chain([start], pieces))
    try:
        return Table(path, _REQUIRED, lines=lines, rename=our_names, whole=("cpus", "memory_mib"))
    except MissingColumns as error:
        raise InputError(f"{error}. Add them to this price list, or {_CURE}") from error


def _sizes(table: Table, read: Callable[[Row], Size | None], may_repeat: bool = False) -> dict[str, Size]:
    """Return the table's sizes. With `may_repeat`, one may have a row for each zone, at the same price."""
    names, sizes = TypeAdapter(Name), dict[str, Size]()
    for row in table:
        if row.text("name").lower() in ("total", "totals", "sum"):
            raise row.error("this row sums up the others; remove it")
        try:
            if not (size := read(row)):
                continue
            name = names.validate_python(row.parse("name", str))
        except ValidationError as error:
            raise row.error(str(describe(error, Size)[0])) from error
        if earlier := sizes.get(name):
            if not may_repeat or earlier.price != size.price:
                raise row.error(f"size {quoted(name)} is listed twice; keep one, or one region's rows")
            size = max(earlier, size, key=lambda each: each.spot_price or 0)
        sizes[name] = size
    if not sizes:
        raise InputError(f"{table.path}: lists no size with a price; add a row under the header, or {_CURE}")
    return sizes


def _refuse_misspelt_columns(table: Table) -> None:
    """Refuse a column whose name is nearly one of ours: `gpu` for `gpus` would quietly mean no GPUs.

    Any other unknown column is taken for the user's own notes.
    """
    absent = [column for column in (*COLUMNS, *EXTRA_COLUMNS) if column not in table.columns]
    for column in table.columns:
        if column not in (*COLUMNS, *EXTRA_COLUMNS) and (meant := nearest(column, absent, 0.8)):
            raise table.error(f"unknown column {quoted(column)}; did you mean `{meant}`?")


def _size(row: Row) -> Size:
    def price(text: str) -> float:
        return row.header.numbers.number(text.strip("$€£ \u00a0"))

    def share(text: str) -> float:
        return row.header.numbers.number(text.rstrip("% \u00a0")) / (100 if text.endswith("%") else 1)

    return Size(
        cpus=row.integer("cpus"),
        cores=row.integer("cores", 0) or None,
        sockets=row.integer("sockets", 0) or None,
        memory=row.mib("memory_mib"),
        gpus=row.integer("gpus", 0),
        gpu_type=row.text("gpu_type") or None,
        scratch=row.mib("scratch_gb", 0, unit="GB"),
        price=row.parse("price", price),
        spot_price=row.parse("spot_price", price) if row.text("spot_price") else None,
        interruptions=row.parse("interruptions", share) if row.text("interruptions") else None,
        features=tuple(row.text("features").replace(",", " ").split()),
    )
