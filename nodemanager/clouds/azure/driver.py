"""Lists, launches and terminates Azure VMs."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.clouds.azure import (
    AzureLaunch,
    AzureSettings,
    bundled,
    catalog,
    images,
    launch_request,
    reservations,
    skus,
    states,
)
from nodemanager.clouds.azure.api import COMPUTE, NETWORK, AzureApi
from nodemanager.clouds.azure.doctor import Doctor
from nodemanager.clouds.azure.launch_request import Choices
from nodemanager.clouds.azure.states import Statuses
from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow, with_current_prices
from nodemanager.clouds.per_vm import launch_each, terminate_each
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.clouds.rest import after_acceptance
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, LaunchRequest, ReasonCode, Vm, VmState

log = logging.getLogger(__name__)

_MOST_SINGLE_VIEWS = 50
"""How many VMs one listing asks about one by one, which keeps it within Azure's limits on reads."""


class Azure(Driver[AzureSettings, AzureLaunch]):
    """The driver for Azure."""

    access_cure = (
        "check the cloud's keys, and give this user an identity with the role in config/azure-role.json"
    )

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = AzureApi(self.settings)
        self._skus: Mapping[str, skus.Sku] = {}
        self._security_types: dict[str, str | None] = {}
        self._reserving = threading.Lock()
        self._doctor = Doctor(self._api, self.settings, self._known_skus)
        group = self.settings.group_id
        self._machines = f"{group}/providers/Microsoft.Compute/virtualMachines"
        self._interfaces = f"{group}/providers/Microsoft.Network/networkInterfaces"

    def list_vms(self) -> Sequence[Vm]:
        return self._last_listing.replace(self._list())

    def _list(self) -> list[Vm]:
        with parsing("Azure's listing"):
            if not (machines := self._ours(self._machines, COMPUTE)):
                return []
            try:
                statuses = self._statuses()
            except Denied:
                if len(machines) > _MOST_SINGLE_VIEWS:
                    raise
                statuses = {}
            unseen = [found for found in machines if _needs_a_view(found, statuses)]
            for machine in unseen[:_MOST_SINGLE_VIEWS]:
                path, params = f"{self._machines}/{machine['name']}", COMPUTE | {"$expand": "instanceView"}
                reply = self._api.call("GET", path, params, tolerate=(404,))
                statuses[machine["id"].lower()] = _statuses_of(reply.json()) if reply.ok else []
            return [self._vm(machine, statuses.get(machine["id"].lower(), [])) for machine in machines]

    def _statuses(self) -> dict[str, Statuses]:
        """Return each VM's statuses by id, from the one list that has them in bulk, but no tags."""
        path = f"/subscriptions/{self.settings.subscription}/providers/Microsoft.Compute/virtualMachines"
        with parsing("Azure's listing"):
            listed = self._api.items(path, COMPUTE | {"statusOnly": "true"})
            return {found["id"].lower(): _statuses_of(found) for found in listed}

    def _ours(self, path: str, version: Mapping[str, str]) -> list[Any]:
        """List the resources under `path` that carry our cluster's tag and are in our location."""
        ours = {
            found["id"].lower(): found
            for found in self._api.items(path, version)
            if (found.get("tags") or {}).get(CLUSTER_TAG) == self.cluster
            and found["location"].lower() == self.settings.location
        }
        return list(ours.values())

    def _vm(self, machine: Mapping[str, Any], statuses: Statuses = ()) -> Vm:
        name, properties = expect(str, machine["name"]), machine["properties"]
        state = states.state(properties["provisioningState"], statuses)
        reason, code = states.reason(statuses) if state is VmState.STOPPED else ("", ReasonCode.OTHER)
        return self.tagged_vm(
            name,
            name,
            state,
            unix_time(properties["timeCreated"]),
            machine["tags"],
            zone=(machine.get("zones") or [""])[0],
            spot=properties.get("priority") == "Spot",
            reason=reason,
            reason_code=code,
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        """Create the VMs with one call each, since Azure has no call for several outside a scale set."""
        launch = self.launch_settings(request)
        if not launch.reservation:
            return self._launch(request, launch)
        with self._reserving:  # Two launches at once would count the same room.
            return self._launch(request, launch)

    def _launch(self, request: LaunchRequest, launch: AzureLaunch) -> Sequence[Vm]:
        with parsing("Azure's listing"):
            machines = self._ours(self._machines, COMPUTE)
            if earlier := [vm for vm in map(self._vm, machines) if vm.token == request.token]:
                return earlier
        names, size = request.names, request.offer.size
        if group := launch.linked(self.settings).get("reservation"):
            room = reservations.room(self._api, group, size, request.zone, machines)
            if room < request.least:
                raise SoldOut(f"reservation {launch.reservation} has room for {room} more of {size}")
            names = names[:room]
        choices = Choices(self._security_type(launch), self._is_accelerated(launch, size))
        try:
            return launch_each(names, partial(self._create, request, launch, choices), self.settings.timeout)
        except (SoldOut, QuotaReached, Denied):
            self._security_types.pop(launch.image, None)  # The definition may have been made anew.
            self._sweep()
            raise

    def _security_type(self, launch: AzureLaunch) -> str | None:
        """Return the pool's security type, or else the one without which its gallery image is refused."""
        if launch.security_type or not images.in_gallery(launch.image):
            return launch.security_type
        found = self._security_types.get(launch.image, "")
        if found == "":
            try:
                found = images.read(self._api, self.settings, launch.image).security_type
            except Denied:
                return None  # The launch may work all the same, and if not Azure says why.
            self._security_types[launch.image] = found
        return found

    def _is_accelerated(self, launch: AzureLaunch, size: str) -> bool:
        if launch.accelerated_networking or not (
            launch.placement and launch.placement.accelerated_networking
        ):
            return launch.accelerated_networking
        sku = self._known_skus().get(size)
        return sku is not None and sku.has("AcceleratedNetworkingEnabled")

    def _known_skus(self) -> Mapping[str, skus.Sku]:
        self._skus = self._skus or skus.read(self._api, self.settings)
        return self._skus

    def _create(self, request: LaunchRequest, launch: AzureLaunch, choices: Choices, name: str) -> Vm:
        path = f"{self._machines}/{name}"
        reply = self._api.call(
            "PUT",
            path,
            COMPUTE,
            launch_request.body(request, name, self.settings, launch, choices),
            headers={"If-None-Match": "*"},
            secrets=[launch_request.boot_script(request, name)],
            tolerate=(412,),
        )
        with after_acceptance(), parsing("Azure's answer to a launch"):
            return self._vm(reply.json() if reply.ok else self._api.get(path, COMPUTE))

    def terminate(self, vms: Sequence[Vm]) -> None:
        if vms:
            terminate_each(vms, self._delete, self.settings.timeout)
            self._sweep()

    def _delete(self, vm: Vm) -> None:
        self._api.call(
            "DELETE", f"{self._machines}/{vm.id}", COMPUTE | {"forceDeletion": "true"}, tolerate=(404,)
        )

    def _sweep(self) -> None:
        """Delete network interfaces that failed launches left behind.

        One that Azure still reserves is left for the next sweep.
        """
        try:
            with parsing("Azure's list of network interfaces"):
                interfaces = self._ours(self._interfaces, NETWORK)
                loose = [found for found in interfaces if not found["properties"].get("virtualMachine")]
                names = {machine["name"] for machine in self._ours(self._machines, COMPUTE)} if loose else ()
                for interface in loose:
                    node = interface["tags"].get(launch_request.NODE_TAG)
                    if node and node not in names:
                        path = f"{self._interfaces}/{interface['name']}"
                        self._api.call("DELETE", path, NETWORK, tolerate=(400, 404, 409))
        except CloudError as error:
            log.warning("cannot sweep stranded network interfaces: %s", error)

    def console(self, vm: Vm) -> str:
        path = f"{self._machines}/{vm.id}/retrieveBootDiagnosticsData"
        reply = self._api.call("POST", path, COMPUTE, tolerate=(404, 409))
        with parsing("Azure's boot diagnostics"):
            url = reply.json().get("serialConsoleLogBlobUri") if reply.ok else None
            if not url:
                return ""
            blob = self._api.transport.send("GET", url)
        return blob.text if blob.ok else ""

    def boot_script(self, request: LaunchRequest) -> str:
        return launch_request.boot_script(request, request.names[0])

    def sizes_on_sale(self) -> Sequence[CatalogRow]:
        self._skus = skus.read(self._api, self.settings)
        return catalog.rows(self._skus)

    def catalog(self) -> Catalog:
        listed = bundled.priced(self.sizes_on_sale(), self.settings.location)
        return with_current_prices(listed, "Azure", partial(catalog.retail_prices, self.settings))

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_account(self) -> Iterator[Finding]:
        return self._doctor.check_account(self._statuses)

    def check_pool(self, pool: str, launch: AzureLaunch) -> Iterator[Finding]:
        return self._doctor.check_pool(pool, launch, self.offers(pool))

    def read_quotas(self) -> Sequence[Quota]:
        return self._doctor.read_quotas(self._offers_under_quota())


def _statuses_of(machine: Mapping[str, Any]) -> Statuses:
    return expect(list, machine.get("properties", {}).get("instanceView", {}).get("statuses", []))


def _needs_a_view(machine: Mapping[str, Any], statuses: Mapping[str, Statuses]) -> bool:
    """Return whether the VM's state cannot be told without asking for its own instance view."""
    provisioning = machine["properties"]["provisioningState"]
    return states.state(provisioning, statuses.get(machine["id"].lower(), [])) is VmState.UNKNOWN
