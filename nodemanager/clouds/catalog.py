"""What the drivers share to build a catalog: the prices that come with libcloud, and the cloud's own."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from nodemanager.model.catalog import Catalog as Catalog
from nodemanager.model.catalog import CatalogRow as CatalogRow
from nodemanager.model.errors import CloudError

Prices = Mapping[str, float]
"""Prices for an hour, by the size's name."""


def bundled_prices(table: str) -> tuple[dict[str, Any], str]:
    """Return one of libcloud's price tables, in which 0 means unknown, and its `price_source`."""
    data = json.loads((files("libcloud") / "data" / "pricing.json").read_bytes())
    date = datetime.fromtimestamp(data["updated"], UTC).date()
    source = f"Prices are USD an hour, Linux on demand, from Apache Libcloud's list of {date}."
    return data["compute"][table], source


def with_current_prices(listed: Catalog, seller: str, read: Callable[[], tuple[Prices, Prices]]) -> Catalog:
    """Return the catalog at the on-demand and spot prices that `read` gives, or else as it is, saying why."""
    try:
        on_demand, spot = read()
    except CloudError as error:
        return listed._replace(failure=str(error))
    source = f"Prices are for an hour of Linux, as {seller} listed them at {datetime.now(UTC):%F %H:%M} UTC."
    rows = [row._replace(price=on_demand.get(row.name)) for row in listed.rows]
    return Catalog(with_spot_prices(rows, spot), source)


def with_spot_prices(rows: Iterable[CatalogRow], spot: Prices) -> list[CatalogRow]:
    return [row._replace(spot_price=spot.get(row.name)) for row in rows]


def gpu_type(model: str) -> str | None:
    """Return a GPU's model as a GRES type: `a100` for `nvidia-tesla-a100` and for `A100 80GB`.

    Slurm's AutoDetect accepts a type that is a part of the name which the GPU's driver gives.
    """
    words = re.findall(r"[a-z0-9]+", model.lower())
    return next((word for word in words if word not in ("nvidia", "tesla")), None)
