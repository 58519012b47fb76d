"""Lists, launches and terminates Compute Engine instances."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.gce import GceLaunch, GceSettings, launch_request, operations, paths, quotas, rights
from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.gce.catalog import GceCatalog
from nodemanager.clouds.gce.listing import Listing
from nodemanager.clouds.gce.pool_checks import PoolChecks, check_zone
from nodemanager.clouds.gce.reasons import Reason, Reasons
from nodemanager.clouds.per_vm import terminate_each
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.clouds.rest import after_acceptance
from nodemanager.model.errors import CloudError, Throttled
from nodemanager.model.findings import Finding
from nodemanager.model.vms import CLUSTER_TAG, TOKEN_TAG, LaunchRequest, Vm, VmState

STATES = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), VmState.PENDING),
    # Jobs still run in a graceful shutdown, and a repair may succeed, so the scheduler judges these nodes.
    **dict.fromkeys(("RUNNING", "PENDING_STOP", "REPAIRING"), VmState.RUNNING),
    # TERMINATED is Google's word for stopped.
    **dict.fromkeys(("STOPPING", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"), VmState.STOPPED),
    "DEPROVISIONING": VmState.TERMINATING,
}
_STATES_WITH_REASONS = ("STOPPING", "STOPPED", "TERMINATED", "REPAIRING")


class Gce(Driver[GceSettings, GceLaunch]):
    """The driver for Compute Engine."""

    access_cure = (
        "check `project`, and give this user Google credentials with the role in config/gce-role.yaml; "
        "a controller on Compute Engine also needs the access scope cloud-platform"
    )
    home_credentials = (".config/gcloud/application_default_credentials.json",)

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = GceApi(self.settings)
        self._listing, self._reasons = Listing(self._api, self.settings), Reasons(self._api)
        self._throttles: dict[str, int] = {}
        """How many operations have failed on a rate limit, for each launch that is still to be repeated."""
        zones = {zone for launch in self.launches.values() for zone in launch.zones}
        on_spot = [pool.catalog for pool in self.pools.values() if pool.catalog and "spot" in pool.markets]
        self._catalog = GceCatalog(self._api, self.settings, zones, on_spot)

    def list_vms(self) -> Sequence[Vm]:
        with parsing("Google's listing"):
            instances = self._ours(self._listing.in_region(CLUSTER_TAG, self.cluster))
            stopped = [each for each in instances if each["status"] in _STATES_WITH_REASONS]
            reasons = self._reasons.read(stopped)
            vms = [self._vm(each, reasons.get(each["name"], Reason())) for each in instances]
        return self._last_listing.replace(vms)

    def _ours(self, instances: Iterable[Any]) -> list[Any]:
        """Return this cluster's instances, each once even if two pages had it."""
        ours = (found for found in instances if found.get("labels", {}).get(CLUSTER_TAG) == self.cluster)
        return list({(found["zone"], found["name"]): found for found in ours}.values())

    def _vm(self, instance: Mapping[str, Any], reason: Reason) -> Vm:
        zone, name = paths.last(instance["zone"]), expect(str, instance["name"])
        exact = {item["key"]: item.get("value", "") for item in instance.get("metadata", {}).get("items", [])}
        return self.tagged_vm(
            f"{zone}/{name}",
            name,
            STATES.get(instance["status"], VmState.UNKNOWN),
            unix_time(instance["creationTimestamp"]),
            {**instance["labels"], **exact},
            zone=zone,
            spot=instance.get("scheduling", {}).get("provisioningModel") == "SPOT",
            reason=reason.words,
            reason_code=reason.code,
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        check_zone(self.settings, request.zone)
        zone, secrets = request.zone, [self.boot_script(request)]
        reply = self._api.call(
            "POST",
            f"{self._api.project}/zones/{zone}/instances/bulkInsert",
            {"requestId": self._request_id(request)},
            self._body(request),
            secrets=secrets,
            tolerate=(409,),
        )
        with after_acceptance(), parsing("Google's answer to a launch"):
            # A conflict means that the names exist, from a request that Google no longer remembers.
            operation = reply.json() if reply.ok else {"status": "DONE"}
            operation = operations.finished(self._api, zone, operation, self.settings.timeout)
            started = self._ours(self._listing.in_zone(zone, TOKEN_TAG, request.token))
            vms = [self._vm(instance, Reason()) for instance in started]
            if vms := [vm for vm in vms if vm.token == request.token]:
                self._throttles.pop(request.token, None)
                return vms
            if "error" not in operation:
                raise CloudError("Google accepted the launch, but lists none of its VMs")
            refusal = operations.refusal(self._api, zone, operation, secrets)
        throttles = self._throttles.pop(request.token, 0)
        if isinstance(refusal, Throttled):
            self._throttles[request.token] = throttles + 1
        raise refusal

    def _request_id(self, request: LaunchRequest) -> str:
        """Return the id by which Google knows a repeated launch.

        After an operation has failed on a rate limit the id changes, as the old one would only find that
        operation again. The VMs' names still keep a repeat from starting any twice.
        """
        throttles = self._throttles.get(request.token)
        name = f"{request.names[0]}.{throttles}" if throttles else request.names[0]
        return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))

    def _body(self, request: LaunchRequest) -> dict[str, Any]:
        launch = self.launch_settings(request)
        size = self.pools[request.offer.pool].sizes.get(request.offer.size)
        with parsing("Google's instance template"):
            template = {}
            if launch.instance_template:
                path = paths.template(self.settings, launch.instance_template)
                template = self._api.get(path)["properties"]
            return launch_request.body(request, self.settings, launch, size.gpus if size else 0, template)

    def terminate(self, vms: Sequence[Vm]) -> None:
        terminate_each(
            vms, lambda vm: self._api.call("DELETE", self._path(vm), tolerate=(404,)), self.settings.timeout
        )

    def _path(self, vm: Vm) -> str:
        zone, _, name = vm.id.partition("/")
        return f"{self._api.project}/zones/{zone}/instances/{name}"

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

    def check_account(self) -> Iterable[Finding]:
        return rights.check(self._api, self.settings, self.cluster, list(self.launches.values()))

    def check_pool(self, pool: str, launch: GceLaunch) -> Iterable[Finding]:
        return PoolChecks(self._api, self.settings, pool, self.pools[pool], launch).run()

    def read_quotas(self) -> Sequence[Quota]:
        rows, accelerators = self._catalog.machine_types()
        needs = {}
        for offer in self._offers_under_quota():
            size = self.pools[offer.pool].sizes[offer.size]
            accelerator = accelerators.get(offer.size) or self.launches[offer.pool].accelerator or ""
            needs[offer] = quotas.Need(size.cpus, size.gpus, accelerator)
        return quotas.read(self._api, self.settings, needs, [row.name for row in rows])
