"""`nodemanager sizes`: prints a cloud's sizes as a catalog."""

import csv
import math
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nodemanager import clouds, configuration
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, choose, print_json
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.files.units import parse_mib
from nodemanager.logs import printable
from nodemanager.model.catalog import X86_64, architecture_name
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.settings.catalog import COLUMNS
from nodemanager.settings.names import is_name
from nodemanager.settings.pool_sizes import matches
from nodemanager.settings.schema import Settings


def sizes(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATTERN]...", help="List only names that match, such as 'c7i.*'."),
    ] = None,
    cloud: Annotated[
        str | None, typer.Option(metavar="NAME", help="The cloud to ask, if the file has several.")
    ] = None,
    min_cpus: Annotated[int, typer.Option(metavar="N", show_default=False, help="The fewest CPUs.")] = 0,
    max_cpus: Annotated[int | None, typer.Option(metavar="N", help="The most CPUs.")] = None,
    min_memory: Annotated[
        int | None, typer.Option(metavar="AMOUNT", parser=parse_mib, help="The least memory, such as 16GiB.")
    ] = None,
    gpus: Annotated[
        bool | None, typer.Option(help="List only sizes with GPUs, or only those without.")
    ] = None,
    max_price: Annotated[
        float | None, typer.Option(metavar="PRICE", help="The highest price per hour.")
    ] = None,
    architecture: Annotated[
        str | None,
        typer.Option(metavar="NAME", parser=architecture_name, help="List only x86_64 sizes, or only arm64."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Print the sizes that a cloud sells, cheapest first, as a catalog for a pool's `sizes`.

    The prices are those that a pool's `catalog` would get: the cloud's current ones, or else the last good
    ones, with a warning.

    A size with no known price is printed as a comment: add its price and remove the `#` to use it.
    """
    settings = configuration.load_without_catalogs(config)
    name = choose("cloud", cloud, settings.clouds)
    catalog = _read(settings, name)
    rows = [
        row
        for row in sorted(catalog.rows, key=lambda row: (row.price or math.inf, row.name))
        if is_name(row.name)
        and matches(row.name, *patterns or ["*"])
        and architecture in (None, row.architecture or X86_64)
        and min_cpus <= row.cpus <= (max_cpus or math.inf)
        and row.memory_mib >= (min_memory or 0)
        and gpus in (None, row.gpus > 0)
        and (row.price or math.inf) <= (math.inf if max_price is None else max_price)
    ]
    if not rows:
        raise NodeManagerError(f"none of the {len(catalog.rows)} sizes of {name} passes the filters")
    if as_json:
        listed = [row._asdict() for row in rows]
        print_json({"price_source": catalog.price_source, "currency": settings.currency, "sizes": listed})
    else:
        _print_catalog(rows, catalog.price_source)


def _read(settings: Settings, cloud: str) -> Catalog:
    provider, catalog = settings.clouds[cloud].provider, clouds.connect(settings, cloud).catalog()
    if catalog is None:
        raise InputError(f"the {provider} provider cannot list sizes; write those of {cloud} by hand")
    if clouds.provider(provider).bundled_catalog:
        catalog = CatalogRefresher(settings, cloud).reviewed(catalog)
    if catalog.failure:
        print(printable(f"warning: {catalog.failure}. {catalog.price_source}"), file=sys.stderr)
    return catalog


def _print_catalog(rows: Sequence[CatalogRow], price_source: str) -> None:
    print(f"# {printable(price_source)}")
    columns = [
        column
        for column in CatalogRow._fields
        if column in COLUMNS or any(getattr(row, column) is not None for row in rows)
    ]
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows((row if row.price else row._replace(name=f"#{row.name}"))._asdict() for row in rows)
    if unpriced := sum(not row.price for row in rows):
        print(f"{unpriced} of {len(rows)} sizes have no known price and are commented out", file=sys.stderr)
