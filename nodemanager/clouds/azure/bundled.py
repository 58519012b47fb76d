"""Azure's catalog at libcloud's prices, for use when the cloud cannot or may not be asked."""

from collections.abc import Iterable

from nodemanager.clouds.azure import AzureSettings
from nodemanager.clouds.catalog import Catalog, CatalogRow, bundled_prices
from nodemanager.model.catalog import X86_64

_GENERAL = ("_v3", "s_v3", "_v4", "s_v4", "a_v4", "as_v4", "d_v4", "ds_v4")
_SERIES = (
    ("D", _GENERAL, 4, (2, 4, 8, 16, 32, 48, 64, 96)),
    ("E", _GENERAL, 8, (2, 4, 8, 16, 20, 32, 48)),
    ("F", ("s_v2",), 2, (2, 4, 8, 16, 32, 48, 64, 72)),
)
"""libcloud has only names and prices, so these are the sizes whose name tells their CPUs and memory. Each
entry has the family, the ends of the names, the GiB for each CPU, and the numbers of CPUs."""


def catalog(settings: AzureSettings) -> Catalog:
    rows = (
        CatalogRow(f"Standard_{family}{cpus}{end}", cpus, cpus // 2, cpus * gib * 1024, architecture=X86_64)
        for family, ends, gib, counts in _SERIES
        for end in ends
        for cpus in counts
    )
    listed = priced(rows, settings.location)
    return listed._replace(rows=[row for row in listed.rows if row.price])


def priced(rows: Iterable[CatalogRow], location: str) -> Catalog:
    prices, source = bundled_prices("azure_linux")
    rows = [
        row._replace(price=prices.get(row.name.replace("_", "").lower(), {}).get(location) or None)
        for row in rows
    ]
    return Catalog(rows, source, bundled=True)
