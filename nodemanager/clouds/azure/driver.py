"""Lists, launches and terminates Azure VMs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.clouds.azure import AzureLaunch, AzureSettings, bundled, catalog, launch_request
from nodemanager.clouds.azure.api import SOLD_OUT, AzureApi
from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow, with_current_prices
from nodemanager.clouds.checks import attempt
from nodemanager.clouds.per_vm import launch_each, terminate_each
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.clouds.rest import after_acceptance
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, LaunchRequest, Vm, VmState

log = logging.getLogger(__name__)

_COMPUTE = {"api-version": "2026-04-01"}
_GALLERY = {"api-version": "2026-03-03"}
_NETWORK = {"api-version": "2026-05-01"}
_POWER = {
    "PowerState/starting": VmState.PENDING,
    "PowerState/running": VmState.RUNNING,
    "PowerState/stopping": VmState.STOPPED,
    "PowerState/stopped": VmState.STOPPED,
    "PowerState/deallocating": VmState.STOPPED,
    "PowerState/deallocated": VmState.STOPPED,
}


class Azure(Driver[AzureSettings, AzureLaunch]):
    """The driver for Azure."""

    access_cure = (
        "check the cloud's keys, and give this user an identity with the role in config/azure-role.json"
    )

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = AzureApi(self.settings)
        subscription = f"/subscriptions/{self.settings.subscription}"
        group = f"{subscription}/resourceGroups/{self.settings.resource_group}"
        self._compute = f"{subscription}/providers/Microsoft.Compute"
        self._machines = f"{group}/providers/Microsoft.Compute/virtualMachines"
        self._interfaces = f"{group}/providers/Microsoft.Network/networkInterfaces"

    def list_vms(self) -> Sequence[Vm]:
        with parsing("Azure's listing"):
            if not (machines := self._ours(self._machines, _COMPUTE)):
                return []
            # Only the whole subscription's list gives power states in bulk, and it has no tags.
            statuses = {
                found["id"].lower(): found.get("properties", {}).get("instanceView", {}).get("statuses", [])
                for found in self._api.items(
                    f"{self._compute}/virtualMachines", _COMPUTE | {"statusOnly": "true"}
                )
            }
            return [self._vm(machine, statuses.get(machine["id"].lower(), [])) for machine in machines]

    def _ours(self, path: str, version: Mapping[str, str]) -> list[Any]:
        """List the resources under `path` that carry our cluster's tag and are in our location."""
        ours = {
            found["id"].lower(): found
            for found in self._api.items(path, version)
            if (found.get("tags") or {}).get(CLUSTER_TAG) == self.cluster
            and found["location"].lower() == self.settings.location
        }
        return list(ours.values())

    def _vm(self, machine: Mapping[str, Any], statuses: Sequence[Any] = ()) -> Vm:
        name, properties = expect(str, machine["name"]), machine["properties"]
        codes = [status.get("code", "") for status in statuses]
        state = _state(properties["provisioningState"], codes)
        return self.tagged_vm(
            name,
            name,
            state,
            unix_time(properties["timeCreated"]),
            machine["tags"],
            zone=(machine.get("zones") or [""])[0],
            spot=properties.get("priority") == "Spot",
            sold_out=state is VmState.STOPPED and any(code.rpartition("/")[2] in SOLD_OUT for code in codes),
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        create = partial(self._create, request, self.launch_settings(request))
        with parsing("Azure's listing"):
            earlier = [
                vm for vm in map(self._vm, self._ours(self._machines, _COMPUTE)) if vm.token == request.token
            ]
        try:
            return earlier or launch_each(request.names, create, self.settings.timeout)
        except (SoldOut, QuotaReached, Denied):
            self._sweep()
            raise

    def _create(self, request: LaunchRequest, launch: AzureLaunch, name: str) -> Vm:
        path = f"{self._machines}/{name}"
        reply = self._api.call(
            "PUT",
            path,
            _COMPUTE,
            launch_request.body(request, name, self.settings.location, launch),
            headers={"If-None-Match": "*"},
            secrets=[launch_request.boot_script(request, name)],
            tolerate=(412,),
        )
        with after_acceptance(), parsing("Azure's answer to a launch"):
            return self._vm(reply.json() if reply.ok else self._api.get(path, _COMPUTE))

    def terminate(self, vms: Sequence[Vm]) -> None:
        if vms:
            terminate_each(vms, self._delete, self.settings.timeout)
            self._sweep()

    def _delete(self, vm: Vm) -> None:
        self._api.call(
            "DELETE", f"{self._machines}/{vm.id}", _COMPUTE | {"forceDeletion": "true"}, tolerate=(404,)
        )

    def _sweep(self) -> None:
        """Delete network interfaces that failed launches left behind.

        One that Azure still reserves is left for the next sweep.
        """
        try:
            with parsing("Azure's list of network interfaces"):
                interfaces = self._ours(self._interfaces, _NETWORK)
                loose = [found for found in interfaces if not found["properties"].get("virtualMachine")]
                names = {machine["name"] for machine in self._ours(self._machines, _COMPUTE)} if loose else ()
                for interface in loose:
                    node = interface["tags"].get(launch_request.NODE_TAG)
                    if node and node not in names:
                        path = f"{self._interfaces}/{interface['name']}"
                        self._api.call("DELETE", path, _NETWORK, tolerate=(400, 404, 409))
        except CloudError as error:
            log.warning("cannot sweep stranded network interfaces: %s", error)

    def console(self, vm: Vm) -> str:
        path = f"{self._machines}/{vm.id}/retrieveBootDiagnosticsData"
        reply = self._api.call("POST", path, _COMPUTE, tolerate=(404, 409))
        with parsing("Azure's boot diagnostics"):
            url = reply.json().get("serialConsoleLogBlobUri") if reply.ok else None
            if not url:
                return ""
            blob = self._api.transport.send("GET", url)
        return blob.text if blob.ok else ""

    def boot_script(self, request: LaunchRequest) -> str:
        return launch_request.boot_script(request, request.names[0])

    def sizes_on_sale(self) -> Sequence[CatalogRow]:
        return catalog.sizes(self._api, self.settings)

    def catalog(self) -> Catalog:
        listed = bundled.priced(self.sizes_on_sale(), self.settings.location)
        return with_current_prices(listed, "Azure", partial(catalog.retail_prices, self.settings))

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_pool(self, pool: str, launch: AzureLaunch) -> Iterator[Finding]:
        cure = "correct `launch.{}`, or let the daemon's identity read it"
        yield attempt(f"image of pool {pool}", cure.format("image"), partial(self._check_image, launch.image))
        yield attempt(
            f"subnet of pool {pool}", cure.format("subnet"), partial(self._check, launch.subnet, _NETWORK)
        )

    def _check(self, path: str, version: Mapping[str, str]) -> str:
        self._api.get(path, version)
        return f"{path.rpartition('/')[2]} exists"

    def _check_image(self, image: str) -> str:
        if image.startswith("/"):
            gallery = "/galleries/" in image.lower()
            return self._check(image.removesuffix("/versions/latest"), _GALLERY if gallery else _COMPUTE)
        wanted = launch_request.image_reference(image)
        path = "publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions".format(
            **wanted
        )
        reply = self._api.call("GET", f"{self._compute}/locations/{self.settings.location}/{path}", _COMPUTE)
        with parsing("Azure's list of images"):
            if not any(wanted["version"] in ("latest", version["name"]) for version in reply.json()):
                raise Denied(f"there is no image {image} in {self.settings.location}")
        return f"{image} exists"


def _state(provisioning: str, codes: Sequence[str]) -> VmState:
    power = next((_POWER[code] for code in codes if code in _POWER), None)
    if provisioning == "Deleting":
        return VmState.TERMINATING
    # A VM whose extension failed is marked Failed too, and may be running jobs.
    if power is VmState.RUNNING:
        return power
    if provisioning == "Creating":
        return VmState.PENDING
    if provisioning == "Failed" and codes:
        return VmState.STOPPED
    return power or VmState.UNKNOWN
