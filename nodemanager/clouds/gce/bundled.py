"""Google's catalog at libcloud's rates, for use when the cloud cannot or may not be asked."""

from collections.abc import Sequence

from nodemanager.clouds.catalog import Catalog, CatalogRow, bundled_prices
from nodemanager.clouds.gce import GceSettings, rates
from nodemanager.model.catalog import X86_64

_CPUS = {
    "c2": (4, 8, 16, 30, 60),
    "e2": (2, 4, 8, 16),
    "n2": (2, 4, 8, 16, 32, 48, 64, 80, 96),
    "n2d": (2, 4, 8, 16, 32, 48, 64, 80, 96),
}
"""libcloud lists no machine types, so these are the common ones of the families that it has rates for."""
_GIB_PER_CPU = {"highcpu": 1, "standard": 4, "highmem": 8}


def catalog(settings: GceSettings) -> Catalog:
    rows = [
        CatalogRow(f"{family}-{kind}-{cpus}", cpus, cpus // 2, cpus * gib * 1024, architecture=X86_64)
        for family, counts in _CPUS.items()
        for kind, gib in _GIB_PER_CPU.items()
        if family != "c2" or kind == "standard"
        for cpus in counts
    ]
    return priced(rows, settings.region)


def priced(rows: Sequence[CatalogRow], region: str) -> Catalog:
    families, source = bundled_prices("gce_instances")
    known = {
        (family, part): rate
        for family, parts in families.items()
        for part, key in (("Core", "cpu"), ("Ram", "ram"))
        if (rate := parts.get(key, {}).get("on_demand", {}).get(region, {}).get("price"))
    }
    prices = rates.prices(rows, {}, known)
    return Catalog([row._replace(price=prices.get(row.name)) for row in rows], source, bundled=True)
