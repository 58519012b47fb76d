"""Asks Google for its machine types, their prices, and how often it preempts them."""

import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any, NamedTuple

from nodemanager.clouds.catalog import Catalog, CatalogRow, Prices, gpu_type, with_current_prices
from nodemanager.clouds.gce import GceSettings, bundled, rates
from nodemanager.clouds.gce.api import BillingApi, GceApi
from nodemanager.clouds.replies import parsing
from nodemanager.model.catalog import ARM64, X86_64
from nodemanager.model.errors import CloudError
from nodemanager.settings.pool_sizes import selects
from nodemanager.settings.schema import CatalogFilter

log = logging.getLogger(__name__)

_LOCAL_SSD_GB = 375
_ARM_FAMILIES = ("t2a", "c4a", "n4a")
"""These are Arm even where a machine type does not state its architecture."""
_ONE_THREAD_A_CORE = ("t2d", "h3", "h4d")
_PREEMPTIONS_LIFE_S = 86400.0
"""How long preemption rates are kept. They take a call for each machine type, and change only daily."""
_CALLS_AT_ONCE = 4
_HIGHEST_SHARE = 0.99


class MachineType(NamedTuple):
    """A machine type, and the accelerator type of the GPUs that come with it, if any."""

    row: CatalogRow
    accelerator: str


def machine_types_in(api: GceApi, zone: str) -> list[MachineType]:
    found = []
    with parsing("Google's list of machine types"):
        for kind in api.items(f"{api.project}/zones/{zone}/machineTypes", "machineTypeList", {}):
            accelerator = next((each["guestAcceleratorType"] for each in kind.get("accelerators", [])), "")
            found.append(MachineType(_row(kind, accelerator), accelerator))
    return found


class GceCatalog:
    """Reads the catalog of some zones. `spot_filters` select the sizes whose preemption rate is wanted."""

    def __init__(
        self,
        api: GceApi,
        settings: GceSettings,
        zones: Collection[str],
        spot_filters: Sequence[CatalogFilter],
    ) -> None:
        self._api, self._billing, self._settings = api, BillingApi(settings), settings
        self._zones, self._spot_filters = sorted(zones) or [f"{settings.region}-b"], spot_filters
        self._preemptions: dict[str, float | None] = {}
        self._preemptions_read_mono = -math.inf

    def machine_types(self) -> tuple[list[CatalogRow], dict[str, str]]:
        """Return the machine types of any of the zones, and the accelerator type of those with GPUs."""
        kinds = {kind.row.name: kind for zone in self._zones for kind in machine_types_in(self._api, zone)}
        accelerators = {name: kind.accelerator for name, kind in kinds.items() if kind.accelerator}
        return [kinds[name].row for name in sorted(kinds)], accelerators

    def read(self) -> Catalog:
        rows, accelerators = self.machine_types()

        def prices() -> tuple[Prices, Prices]:
            with parsing("Google's list of SKUs"):
                skus = self._billing.compute_skus(self._settings.region)
                on_demand, spot = (rates.read_rates(skus, kind) for kind in ("OnDemand", "Preemptible"))
            return rates.prices(rows, accelerators, on_demand), rates.prices(rows, accelerators, spot)

        catalog = with_current_prices(bundled.priced(rows, self._settings.region), "Google", prices)
        self._read_preemptions([row for row in catalog.rows if row.spot_price])
        return catalog._replace(
            rows=[row._replace(interruptions=self._preemptions.get(row.name)) for row in catalog.rows]
        )

    def _read_preemptions(self, rows: Sequence[CatalogRow]) -> None:
        names = [row.name for row in rows if any(selects(each, row) for each in self._spot_filters)]
        if not names or time.monotonic() - self._preemptions_read_mono < _PREEMPTIONS_LIFE_S:
            return
        try:
            with ThreadPoolExecutor(_CALLS_AT_ONCE) as workers:
                self._preemptions.update(zip(names, workers.map(self._preemption_rate, names), strict=True))
        except CloudError as error:
            log.warning("cannot read Google's preemption rates, so the last known ones stay: %s", error)
        else:
            self._preemptions_read_mono = time.monotonic()

    def _preemption_rate(self, name: str) -> float | None:
        """Return the mean of a machine type's daily rates in the region, if Google has any."""
        path = f"projects/{self._settings.project}/regions/{self._settings.region}/advice/capacityHistory"
        properties = {"machineType": name, "scheduling": {"provisioningModel": "SPOT"}}
        body = {"types": ["PREEMPTION"], "instanceProperties": properties}
        reply = self._api.call("POST", path, body=body, tolerate=(400, 404))
        with parsing("Google's capacity history"):
            history = reply.json().get("preemptionHistory", []) if reply.ok else []
            shares = [share for day in history if 0 <= (share := day.get("preemptionRate", 0)) <= 1]
        return min(round(fmean(shares), 4), _HIGHEST_SHARE) if shares else None


def _row(kind: Mapping[str, Any], accelerator: str) -> CatalogRow:
    family, cpus = kind["name"].partition("-")[0], int(kind["guestCpus"])
    is_arm = kind.get("architecture") == "ARM64" or family in _ARM_FAMILIES
    return CatalogRow(
        name=kind["name"],
        cpus=cpus,
        cores=cpus if is_arm or family in _ONE_THREAD_A_CORE else max(cpus // 2, 1),
        memory_mib=int(kind["memoryMb"]),
        gpus=sum(each["guestAcceleratorCount"] for each in kind.get("accelerators", [])),
        scratch_gb=_LOCAL_SSD_GB * kind.get("bundledLocalSsds", {}).get("partitionCount", 0),
        architecture=ARM64 if is_arm else X86_64,
        gpu_type=gpu_type(accelerator),
    )
