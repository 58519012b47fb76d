"""Finds cloud providers, built in or added by other packages, and exports what a driver's author needs.

Importing this package loads no driver and no cloud's library.
"""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from nodemanager.clouds.base import Account, Driver, Provider
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.quotas import Quota
from nodemanager.model.errors import CloudError, Denied, InputError, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import (
    CLUSTER_TAG,
    POOL_TAG,
    REVISION_TAG,
    SCHEDULER_TAG,
    SIZE_TAG,
    TOKEN_TAG,
    Joining,
    LaunchRequest,
    ReasonCode,
    Vm,
    VmState,
)
from nodemanager.settings.schema import CloudSettings, LaunchSettings, Settings

__all__ = [
    "CLUSTER_TAG",
    "POOL_TAG",
    "REVISION_TAG",
    "SCHEDULER_TAG",
    "SIZE_TAG",
    "TOKEN_TAG",
    "Account",
    "Catalog",
    "CatalogRow",
    "CloudError",
    "CloudSettings",
    "Denied",
    "Driver",
    "Finding",
    "Joining",
    "LaunchRequest",
    "LaunchSettings",
    "Level",
    "OfferKey",
    "Provider",
    "Quota",
    "QuotaReached",
    "ReasonCode",
    "Refused",
    "SoldOut",
    "Throttled",
    "Vm",
    "VmState",
    "connect",
    "provider",
    "provider_names",
]

ENTRY_POINT_GROUP = "nodemanager.providers"
BUILT_IN = ("azure", "command", "ec2", "gce", "openstack")


def provider_names() -> list[str]:
    return sorted({*BUILT_IN, *entry_points(group=ENTRY_POINT_GROUP).names})


def is_provider(name: object) -> bool:
    """Return whether there is a provider of this name. A built-in one spares the search of all packages."""
    return name in BUILT_IN or name in provider_names()


@cache
def provider(name: str) -> Provider:
    """Return the provider of this name. Raises InputError if there is none, or it fails to load."""
    found = resolve_name(f"{__name__}.{name}:PROVIDER") if name in BUILT_IN else _plug_in(name)
    if not isinstance(found, Provider):
        raise InputError(f"the entry point of provider {name} must name a nodemanager.clouds.Provider")
    return found


def _plug_in(name: str) -> object:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            return entry.load()
        except Exception as error:
            raise InputError(f"provider {name} is installed but fails to load: {error!r}") from error
    raise InputError(f"there is no provider {name!r}; choose from {', '.join(provider_names())}")


def connect(settings: Settings, cloud_name: str) -> Driver[Any, Any]:
    """Return the driver for one of the configured clouds. It does no I/O until it is called."""
    cloud = settings.clouds[cloud_name]
    pools = {name: pool for name, pool in settings.pools.items() if pool.cloud == cloud_name}
    driver: Driver[Any, Any] = resolve_name(provider(cloud.provider).driver)(
        Account(settings.cluster, cloud, pools, settings.limits)
    )
    return driver
