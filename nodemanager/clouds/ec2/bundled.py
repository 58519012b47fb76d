"""EC2's catalog as libcloud has it, for use when the cloud cannot or may not be asked."""

from collections.abc import Iterable
from typing import Any

from libcloud.compute.constants.ec2_instance_types import INSTANCE_TYPES

from nodemanager.clouds.catalog import Catalog, CatalogRow, bundled_prices
from nodemanager.clouds.ec2 import Ec2Settings
from nodemanager.model.catalog import ARM64, X86_64

_ONE_THREAD_A_CORE = ("Graviton", "EPYC 9R14")


def catalog(settings: Ec2Settings) -> Catalog:
    # A Mac would pass for an ordinary size here, and needs a dedicated host.
    rows = (_row(name, kind) for name, kind in sorted(INSTANCE_TYPES.items()) if not name.startswith("mac"))
    return priced(rows, settings.region)


def priced(rows: Iterable[CatalogRow], region: str) -> Catalog:
    prices, source = bundled_prices("ec2_linux")
    rows = [row._replace(price=prices.get(row.name, {}).get(region) or None) for row in rows]
    return Catalog(rows, source, bundled=True)


def _row(name: str, kind: Any) -> CatalogRow:
    extra = kind["extra"]
    cpus, processor = int(extra["vcpu"]), extra["physicalProcessor"]
    return CatalogRow(
        name=name,
        cpus=cpus,
        cores=cpus if any(word in processor for word in _ONE_THREAD_A_CORE) else max(cpus // 2, 1),
        memory_mib=int(kind["ram"]),
        gpus=int(extra.get("gpu", 0)),
        scratch_gb=int(kind["disk"]),
        architecture=ARM64 if "Graviton" in processor else X86_64,
    )
