"""Lists, launches and terminates nova's servers."""

import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.clouds import boot
from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.checks import attempt
from nodemanager.clouds.fields import whole_gib
from nodemanager.clouds.openstack import OpenStackLaunch, OpenStackSettings
from nodemanager.clouds.openstack.api import NovaApi, microversion
from nodemanager.clouds.per_vm import launch_each, terminate_each
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.model.errors import Denied
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, LaunchRequest, Vm, VmState

_NODE_KEY = "nodemanager-node"
_ZONE_KEY = "nodemanager-zone"
_USER_DATA_LIMIT = 65535 * 3 // 4 - 2
_POWERED_ON = 1
_STATES = {
    "BUILD": VmState.PENDING,
    **dict.fromkeys(("ACTIVE", "MIGRATING", "PASSWORD"), VmState.RUNNING),
    **dict.fromkeys(("ERROR", "SHUTOFF", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED"), VmState.STOPPED),
}


class OpenStack(Driver[OpenStackSettings, OpenStackLaunch]):
    """The driver for OpenStack."""

    access_cure = "give this user a clouds.yaml, or the OS_ variables, for a member of the project"

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = NovaApi(self.settings)

    def list_vms(self) -> Sequence[Vm]:
        return self._list(_tag(self.cluster))

    def _list(self, tag: str) -> list[Vm]:
        # Only tags filter on the server, and only metadata can hold every value exactly.
        with parsing("nova's listing"):
            servers = self._api.items("servers", {"tags": tag})
            ours = (server for server in servers if server["metadata"].get(CLUSTER_TAG) == self.cluster)
            return list({vm.id: vm for vm in map(self._vm, ours)}.values())

    def _vm(self, server: Mapping[str, Any]) -> Vm:
        metadata, state = server["metadata"], _state(server)
        return self.tagged_vm(
            expect(str, server["id"]),
            metadata.get(_NODE_KEY) or server["name"],
            state,
            unix_time(server["created"]),
            metadata,
            zone=metadata.get(_ZONE_KEY, ""),
            sold_out=state is VmState.STOPPED
            and "No valid host" in server.get("fault", {}).get("message", ""),
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        """Create the VMs with one call each.

        A batch would not do: nova places it whole or not at all, and numbers its names from 1.
        """
        launch = self.launch_settings(request)
        # Nova has no idempotency token, and lets names repeat.
        if earlier := [vm for vm in self._list(_tag(request.token)) if vm.token == request.token]:
            return earlier
        create = partial(self._create, request, launch, self._flavor_id(request.offer.size))
        return launch_each(request.names, create, self.settings.timeout)

    def _flavor_id(self, size: str) -> str:
        with parsing("nova's list of flavors"):
            for flavor in self._api.items("flavors", {}):
                if flavor["name"] == size:
                    return expect(str, flavor["id"])
        raise Denied(f"there is no flavor {size}")

    def _create(self, request: LaunchRequest, launch: OpenStackLaunch, flavor: str, name: str) -> Vm:
        script = boot.compose(request, boot.known_name(name))
        server = {
            "name": name,
            "flavorRef": flavor,
            "availability_zone": request.zone or None,
            "networks": [{"uuid": network} for network in launch.networks] or "auto",
            "security_groups": [{"name": group} for group in launch.security_groups] or None,
            "key_name": launch.key_name,
            "config_drive": launch.config_drive or None,
            "user_data": b64encode(boot.within(_USER_DATA_LIMIT, script)).decode(),
            "tags": [_tag(request.cluster), _tag(request.token)],
            "metadata": {**launch.metadata, **request.tags, _NODE_KEY: name, _ZONE_KEY: request.zone},
            **_root_disk(launch),
        }
        reply = self._api.call("POST", "servers", body={"server": server}, secrets=[script])
        with parsing("nova's answer to a launch"):
            id = expect(str, reply.json()["server"]["id"])
        return self.tagged_vm(id, name, VmState.PENDING, time.time(), request.tags, zone=request.zone)

    def terminate(self, vms: Sequence[Vm]) -> None:
        terminate_each(
            vms,
            lambda vm: self._api.call("DELETE", f"servers/{vm.id}", tolerate=(404,)),
            self.settings.timeout,
        )

    def console(self, vm: Vm) -> str:
        action = {"os-getConsoleOutput": {"length": 200}}
        reply = self._api.call("POST", f"servers/{vm.id}/action", body=action, tolerate=(404, 409, 501))
        with parsing("nova's console output"):
            return expect(str, reply.json()["output"]) if reply.ok else ""

    def boot_script(self, request: LaunchRequest) -> str:
        return boot.compose(request, boot.known_name(request.names[0]))

    def catalog(self) -> Catalog:
        with parsing("nova's list of flavors"):
            rows = [_row(flavor) for flavor in self._api.items("flavors", {})]
        return Catalog(
            sorted(rows), "OpenStack publishes no prices: enter your site's, or any that rank the sizes."
        )

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_pool(self, pool: str, launch: OpenStackLaunch) -> Iterator[Finding]:
        cure = "set `launch.image` to an id from `openstack image list`"
        yield attempt(f"image of pool {pool}", cure, partial(self._check, "images", launch.image))
        for network in launch.networks:
            cure = "list ids from `openstack network list` under `launch.networks`"
            yield attempt(f"network of pool {pool}", cure, partial(self._check, "os-networks", network))

    def _check(self, collection: str, id: str) -> str:
        # Up to this version nova looks up images and networks for us, as it will at a launch.
        self._api.call("GET", f"{collection}/{id}", headers=microversion("2.35"))
        return f"{id} exists"


def _tag(value: str) -> str:
    return f"nodemanager-{value}"[:60]


def _state(server: Mapping[str, Any]) -> VmState:
    if server.get("OS-EXT-STS:task_state") == "deleting":
        return VmState.TERMINATING
    # A failed migration leaves a server in ERROR while its jobs run on.
    if server["status"] == "ERROR" and server.get("OS-EXT-STS:power_state") == _POWERED_ON:
        return VmState.RUNNING
    return _STATES.get(server["status"], VmState.UNKNOWN)


def _root_disk(launch: OpenStackLaunch) -> dict[str, Any]:
    if not launch.disk:
        return {"imageRef": launch.image}
    volume = {
        "boot_index": 0,
        "source_type": "image",
        "uuid": launch.image,
        "destination_type": "volume",
        "volume_size": whole_gib(launch.disk),
        "volume_type": launch.disk_type,
        "delete_on_termination": True,
    }
    return {"block_device_mapping_v2": [volume]}


def _row(flavor: Mapping[str, Any]) -> CatalogRow:
    specs = flavor.get("extra_specs", {})
    # A passed-through device is known only by the alias that the site gave it.
    aliases = re.findall(r"([^,:]+):(\d+)", specs.get("pci_passthrough:alias", ""))
    passed = sum(
        int(count) for alias, count in aliases if re.search(r"gpu|nvidia|\b[ahltv]\d+s?\b", alias, re.I)
    )
    gpus = int(specs.get("resources:VGPU", 0)) + passed
    scratch = int(flavor.get("OS-FLV-EXT-DATA:ephemeral", 0))
    return CatalogRow(flavor["name"], int(flavor["vcpus"]), None, int(flavor["ram"]), gpus, scratch)
