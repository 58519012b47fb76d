"""Reads a pool's sizes from a catalog, which is a table such as a CSV file."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nodemanager.files.tables import Row, Table
from nodemanager.files.text import MAX_SETTINGS_BYTES, quoted
from nodemanager.model.errors import InputError
from nodemanager.settings.names import Name
from nodemanager.settings.problems import describe, nearest
from nodemanager.settings.schema import Size

COLUMNS = ("name", "cpus", "cores", "memory_mib", "gpus", "scratch_gb", "price")
EXTRA_COLUMNS = ("gpu_type", "spot_price", "interruptions", "features", "sockets")
MAX_SIZES = 100_000
"""The most sizes that catalogs may give to all pools together."""

_REQUIRED = ("name", "cpus", "memory_mib", "price")


def read_catalog(path: Path) -> dict[str, Size]:
    table = Table(path, _REQUIRED, max_bytes=MAX_SETTINGS_BYTES)
    _refuse_misspelt_columns(table)
    names, sizes = TypeAdapter(Name), dict[str, Size]()
    for row in table:
        name = row.parse("name", str)
        if name in sizes:
            raise row.error(f"size {quoted(name)} is listed twice; keep one")
        if name.lower() in ("total", "totals", "sum"):
            raise row.error("this row sums up the others; remove it")
        try:
            sizes[names.validate_python(name)] = _size(table, row)
        except ValidationError as error:
            raise row.error(str(describe(error, Size)[0])) from error
    if not sizes:
        raise InputError(f"{path}: lists no size; add a row under the header")
    return sizes


def _refuse_misspelt_columns(table: Table) -> None:
    """Refuse a column whose name is nearly one of ours: `gpu` for `gpus` would quietly mean no GPUs.

    Any other unknown column is taken for the user's own notes.
    """
    absent = [column for column in (*COLUMNS, *EXTRA_COLUMNS) if column not in table.columns]
    for column in table.columns:
        if column not in (*COLUMNS, *EXTRA_COLUMNS) and (meant := nearest(column, absent, 0.8)):
            place = f"{table.path}:{table.header_line}"
            raise InputError(f"{place}: unknown column {quoted(column)}; did you mean `{meant}`?")


def _size(table: Table, row: Row) -> Size:
    def price(text: str) -> float:
        return table.read_number(text.strip("$€£ \u00a0"))

    def share(text: str) -> float:
        return table.read_number(text.rstrip("% \u00a0")) / (100 if text.endswith("%") else 1)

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
