"""Lists, launches and terminates nova's servers."""

import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.openstack import OpenStackLaunch, OpenStackSettings, doctor, launch_request, states
from nodemanager.clouds.openstack.api import NovaApi
from nodemanager.clouds.openstack.launch_request import Ids
from nodemanager.clouds.per_vm import launch_each, terminate_each
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.clouds.rest import after_acceptance
from nodemanager.model.errors import CloudError, Denied
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, LaunchRequest, Vm, VmState

log = logging.getLogger(__name__)


class OpenStack(Driver[OpenStackSettings, OpenStackLaunch]):
    """The driver for OpenStack."""

    access_cure = "give this user a clouds.yaml, or the OS_ variables, for a member of the project"
    home_credentials = (".config/openstack",)

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = NovaApi(self.settings)

    def list_vms(self) -> Sequence[Vm]:
        return self._last_listing.replace(self._list(launch_request.tag(self.cluster)))

    def _list(self, tag: str) -> list[Vm]:
        # Only tags filter on the server, and only metadata can hold every value exactly.
        with parsing("nova's listing"):
            servers = self._api.items("servers", {"tags": tag})
            ours = (server for server in servers if server["metadata"].get(CLUSTER_TAG) == self.cluster)
            return list({vm.id: vm for vm in map(self._vm, ours)}.values())

    def _vm(self, server: Mapping[str, Any]) -> Vm:
        metadata = server["metadata"]
        reason, code = states.reason(server)
        return self.tagged_vm(
            expect(str, server["id"]),
            launch_request.node_of(server),
            states.state(server),
            unix_time(server["created"]),
            metadata,
            zone=metadata.get(launch_request.ZONE_KEY, ""),
            reason=reason,
            reason_code=code,
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        """Make a call for each VM unless all are needed, since nova places a batch whole or not at all."""
        launch = self.launch_settings(request)
        is_batch = launch_request.is_batch(request, launch)
        # Nova has no idempotency token, and lets names repeat.
        vms = self._started_by(request)
        if not vms:
            ids = self._ids(request.offer.size, launch)
            create = partial(self._create, request, launch, ids)
            if not is_batch:
                return launch_each(request.names, create, self.settings.timeout)
            vms = self._create_batch(request, launch, ids)
        if is_batch:
            self._rename(vms)
        return vms

    def _create_batch(self, request: LaunchRequest, launch: OpenStackLaunch, ids: Ids) -> list[Vm]:
        self._post(request, launch, ids, None)
        with after_acceptance():
            vms = self._started_by(request)
        if len(vms) < request.count:
            raise CloudError(f"nova accepted {request.count} servers, but lists only {len(vms)} so far")
        return vms

    def _started_by(self, request: LaunchRequest) -> list[Vm]:
        return [vm for vm in self._list(launch_request.tag(request.token)) if vm.token == request.token]

    def _ids(self, size: str, launch: OpenStackLaunch) -> Ids:
        flavor = self._api.flavors().get(size)
        if flavor is None:
            raise Denied(f"there is no flavor {size}")
        group = self._api.server_group(launch.placement.group)["id"] if launch.placement else None
        with parsing("nova's list of flavors"):
            return Ids(expect(str, flavor["id"]), group)

    def _create(self, request: LaunchRequest, launch: OpenStackLaunch, ids: Ids, name: str) -> Vm:
        id = self._post(request, launch, ids, name)
        return self.tagged_vm(id, name, VmState.PENDING, time.time(), request.tags, zone=request.zone)

    def _post(self, request: LaunchRequest, launch: OpenStackLaunch, ids: Ids, name: str | None) -> str:
        """Create the named server, or with None the batch, and return the id of the first."""
        body, script = (
            launch_request.body(request, launch, ids, name),
            launch_request.boot_script(request, name),
        )
        reply = self._api.call("POST", "servers", body=body, secrets=[script])
        with parsing("nova's answer to a launch"):
            return expect(str, reply.json()["server"]["id"])

    def _rename(self, vms: Sequence[Vm]) -> None:
        """Name a batch's servers after their nodes. One that is left out is still known by nova's number."""
        deadline_mono = time.monotonic() + self.settings.timeout
        try:
            for vm in vms:
                if time.monotonic() < deadline_mono:
                    body = {"server": {"name": vm.name, "description": vm.name}}
                    self._api.call("PUT", f"servers/{vm.id}", body=body, tolerate=(404, 409))
        except CloudError as error:
            log.warning("cannot name servers after their nodes: %s", error)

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
        is_batch = launch_request.is_batch(request, self.launch_settings(request))
        return launch_request.boot_script(request, None if is_batch else request.names[0])

    def catalog(self) -> Catalog:
        with parsing("nova's list of flavors"):
            rows = [_row(flavor) for flavor in self._api.items("flavors", {})]
        return Catalog(
            sorted(rows), "OpenStack publishes no prices: enter your site's, or any that rank the sizes."
        )

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_account(self) -> Iterator[Finding]:
        yield doctor.check_roles(self._api.roles)

    def check_pool(self, pool: str, launch: OpenStackLaunch) -> Iterator[Finding]:
        return doctor.check_pool(self._api, pool, launch, list(self.pools[pool].sizes))

    def read_quotas(self) -> Sequence[Quota]:
        groups = {pool: launch.placement.group for pool, launch in self.launches.items() if launch.placement}
        # Servers on a Blazar lease's hosts count against nova's quotas like any others.
        return doctor.read_quotas(
            self._api, [offer for pool in self.pools for offer in self.offers(pool)], groups
        )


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
