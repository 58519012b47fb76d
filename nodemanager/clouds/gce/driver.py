"""Lists, launches and terminates Compute Engine instances."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.checks import attempt
from nodemanager.clouds.gce import GceLaunch, GceSettings, launch_request
from nodemanager.clouds.gce.api import GceApi, read_errors
from nodemanager.clouds.gce.catalog import GceCatalog
from nodemanager.clouds.per_vm import terminate_each
from nodemanager.clouds.replies import expect, parsing, scrub, unix_time
from nodemanager.clouds.rest import after_acceptance
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, TOKEN_TAG, LaunchRequest, Vm, VmState

_STATES = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), VmState.PENDING),
    "RUNNING": VmState.RUNNING,
    # TERMINATED is Google's word for stopped.
    **dict.fromkeys(("STOPPING", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"), VmState.STOPPED),
    "DEPROVISIONING": VmState.TERMINATING,
}
_INCOMPLETE = ("UNREACHABLE", "PARTIAL_SUCCESS")


class Gce(Driver[GceSettings, GceLaunch]):
    """The driver for Compute Engine."""

    access_cure = (
        "check `project`, and give this user Google credentials with the role in config/gce-role.yaml"
    )

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = GceApi(self.settings)
        self._project = f"projects/{self.settings.project}"
        zones = {zone for launch in self.launches.values() for zone in launch.zones}
        on_spot = [pool.catalog for pool in self.pools.values() if pool.catalog and "spot" in pool.markets]
        self._catalog = GceCatalog(self._api, self.settings, zones, on_spot)

    def list_vms(self) -> Sequence[Vm]:
        # List all zones, so that removing a zone from the configuration strands no VM.
        path, params = f"{self._project}/aggregated/instances", _filter(CLUSTER_TAG, self.cluster)
        with parsing("Google's listing"):
            pages = self._api.pages(path, "instanceAggregatedList", params)
            return self._vms(instance for page in pages for instance in self._in_our_region(page))

    def _in_our_region(self, page: Mapping[str, Any]) -> Iterator[Any]:
        scopes = {name: scope for name, scope in page.get("items", {}).items() if self._is_our_zone(name)}
        unread = [name for name in page.get("unreachables", []) if self.settings.region in name]
        unread += [name for name in scopes if scopes[name].get("warning", {}).get("code") in _INCOMPLETE]
        if unread:
            raise CloudError(f"Google could not list {scrub(', '.join(unread))}")
        for scope in scopes.values():
            yield from expect(list, scope.get("instances", []))

    def _is_our_zone(self, zone: str) -> bool:
        return _last(zone).rpartition("-")[0] == self.settings.region

    def _vms(self, instances: Iterable[Any]) -> list[Vm]:
        ours = (found for found in instances if found.get("labels", {}).get(CLUSTER_TAG) == self.cluster)
        return list({vm.id: vm for vm in map(self._vm, ours)}.values())

    def _vm(self, instance: Mapping[str, Any]) -> Vm:
        zone, name = _last(instance["zone"]), expect(str, instance["name"])
        exact = {item["key"]: item.get("value", "") for item in instance.get("metadata", {}).get("items", [])}
        return self.tagged_vm(
            f"{zone}/{name}",
            name,
            _STATES.get(instance["status"], VmState.UNKNOWN),
            unix_time(instance["creationTimestamp"]),
            {**instance["labels"], **exact},
            zone=zone,
            spot=instance.get("scheduling", {}).get("provisioningModel") == "SPOT",
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        launch = self.launch_settings(request)
        self._check_zone(request.zone)
        size = self.pools[request.offer.pool].sizes.get(request.offer.size)
        zone, secrets = f"{self._project}/zones/{request.zone}", [self.boot_script(request)]
        reply = self._api.call(
            "POST",
            f"{zone}/instances/bulkInsert",
            {"requestId": str(uuid.uuid5(uuid.NAMESPACE_DNS, request.names[0]))},
            launch_request.body(request, self.settings, launch, size.gpus if size else 0),
            secrets=secrets,
            tolerate=(409,),
        )
        with after_acceptance(), parsing("Google's answer to a launch"):
            # A conflict means that the names exist, from a request that Google no longer remembers.
            operation = self._finished(zone, reply.json()) if reply.ok else {}
            started = self._api.items(f"{zone}/instances", "instanceList", _filter(TOKEN_TAG, request.token))
            if vms := [vm for vm in self._vms(started) if vm.token == request.token]:
                return vms
            if "error" not in operation:
                raise CloudError("Google accepted the launch, but lists none of its VMs")
            failure = _failure(operation, secrets)
        raise failure

    def _finished(self, zone: str, operation: Mapping[str, Any]) -> Mapping[str, Any]:
        """Poll an operation until it is done, and return it."""
        deadline_mono, pause_s = time.monotonic() + self.settings.timeout, 0.05
        while operation["status"] != "DONE":
            if time.monotonic() > deadline_mono:
                raise CloudError(f"Google has not finished the launch after {self.settings.timeout:g} s")
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2.0)
            operation = self._api.get(f"{zone}/operations/{operation['name']}")
        return operation

    def terminate(self, vms: Sequence[Vm]) -> None:
        terminate_each(
            vms, lambda vm: self._api.call("DELETE", self._path(vm), tolerate=(404,)), self.settings.timeout
        )

    def _path(self, vm: Vm) -> str:
        zone, _, name = vm.id.partition("/")
        return f"{self._project}/zones/{zone}/instances/{name}"

    def console(self, vm: Vm) -> str:
        reply = self._api.call("GET", f"{self._path(vm)}/serialPort", tolerate=(404,))
        with parsing("Google's console output"):
            return expect(str, reply.json().get("contents", "")) if reply.ok else ""

    def boot_script(self, request: LaunchRequest) -> str:
        return launch_request.boot_script(request)

    def sizes_on_sale(self) -> Sequence[CatalogRow]:
        return self._catalog.machine_types()[0]

    def catalog(self) -> Catalog:
        return self._catalog.read()

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_pool(self, pool: str, launch: GceLaunch) -> Iterator[Finding]:
        for zone in launch.zones:
            cure = f"list zones of {self.settings.region} under `launch.zones`"
            yield attempt(f"zone of pool {pool}", cure, partial(self._check_zone, zone))
        for subject, key, path in (
            ("image", "image", launch_request.image_path),
            ("template", "instance_template", launch_request.template_path),
            ("subnet", "subnetwork", launch_request.subnetwork_path),
        ):
            if name := getattr(launch, key):
                cure = f"correct `launch.{key}`, or let the daemon's account read it"
                yield attempt(
                    f"{subject} of pool {pool}", cure, partial(self._check, path(self.settings, name))
                )

    def _check_zone(self, zone: str) -> str:
        if not self._is_our_zone(zone) or "/" in zone:
            raise Denied(f"{zone} is not a zone of {self.settings.region}, so its VMs would never be listed")
        return f"{zone} is in {self.settings.region}"

    def _check(self, path: str) -> str:
        if (status := self._api.get(path).get("status", "READY")) != "READY":
            raise Denied(f"{path} is {scrub(str(status))}")
        return f"{path} exists"


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _filter(tag: str, value: str) -> dict[str, str]:
    return {"filter": f'labels.{tag} = "{launch_request.label(value)}"'}


def _failure(operation: Mapping[str, Any], secrets: Sequence[str]) -> CloudError:
    """Return the refusal for an operation that started no VM.

    A repeat would find the same failed operation, so even a temporary fault must be reported as final.
    """
    words, kind = read_errors(operation["error"]["errors"])
    if kind is not QuotaReached:
        kind = Denied if kind is None and operation.get("httpErrorStatusCode", 500) < 500 else SoldOut
    return kind(f"Google started no VM: {scrub(words, secrets)}")
