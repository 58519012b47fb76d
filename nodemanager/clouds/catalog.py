"""Types for the list of sizes that a cloud sells, and the prices that come with libcloud."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple


class CatalogRow(NamedTuple):
    """One size. The fields are a size catalog's columns, and None means that the cloud does not say."""

    name: str
    cpus: int
    cores: int | None
    memory_mib: int
    gpus: int = 0
    scratch_gb: int = 0
    price: float | None = None


class Catalog(NamedTuple):
    """The sizes that a cloud sells."""

    rows: Sequence[CatalogRow]
    price_source: str
    """A sentence that gives the source and date of the prices, or says why there are none."""


def bundled_prices(table: str) -> tuple[dict[str, Any], str]:
    """Return one of libcloud's price tables, in which 0 means unknown, and its `price_source`."""
    data = json.loads((files("libcloud") / "data" / "pricing.json").read_bytes())
    date = datetime.fromtimestamp(data["updated"], UTC).date()
    source = f"Prices are USD an hour, Linux on demand, from Apache Libcloud's list of {date}."
    return data["compute"][table], source
