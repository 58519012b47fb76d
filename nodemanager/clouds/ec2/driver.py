"""Lists, launches and terminates EC2 instances."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow, with_current_prices, with_spot_prices
from nodemanager.clouds.checks import attempt
from nodemanager.clouds.ec2 import Ec2Launch, Ec2Settings, bundled, catalog, launch_request
from nodemanager.clouds.ec2.api import TOKEN_REUSED, Ec2Api, Failure, child, text
from nodemanager.clouds.replies import parsing, unix_time
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import CLUSTER_TAG, TOKEN_TAG, Joining, LaunchRequest, Vm, VmState, node_name

_STATES = {
    "pending": VmState.PENDING,
    "running": VmState.RUNNING,
    "stopping": VmState.STOPPED,
    "stopped": VmState.STOPPED,
    "shutting-down": VmState.TERMINATING,
}
_MOST_AT_ONCE = 1000
_UNKNOWN_ID = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
_PROTECTED = "OperationNotPermitted"


class Ec2(Driver[Ec2Settings, Ec2Launch]):
    """The driver for EC2."""

    access_cure = (
        "check `region`, and give this user AWS credentials with the policy in config/ec2-policy.json"
    )

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = Ec2Api(self.settings)
        self._unanswered: set[str] = set()
        """The tokens of launches whose outcome is unknown."""

    def list_vms(self) -> Sequence[Vm]:
        return self._describe({})

    def _describe(self, tags: Mapping[str, str]) -> list[Vm]:
        tags = {CLUSTER_TAG: self.cluster, **tags}
        filters: list[object] = [{"Name": f"tag:{key}", "Value": [value]} for key, value in tags.items()]
        filters.append({"Name": "instance-state-name", "Value": list(_STATES)})
        params = {"Filter": filters, "MaxResults": _MOST_AT_ONCE}
        vms = {}
        with parsing("EC2's listing"):
            for reservation in self._api.items("DescribeInstances", params, "reservationSet"):
                for instance in _alive(reservation):
                    own = {
                        text(tag, "key"): tag.findtext("value", "") for tag in instance.iterfind("tagSet/*")
                    }
                    if tags.items() <= own.items():
                        vm = self._vm(instance, own)
                        vms[vm.id] = vm
        return list(vms.values())

    def _vm(self, instance: Element, tags: Mapping[str, str]) -> Vm:
        id, token = text(instance, "instanceId"), tags.get(TOKEN_TAG)
        return self.tagged_vm(
            id,
            node_name(self.cluster, token, int(text(instance, "amiLaunchIndex"))) if token else id,
            _STATES.get(text(instance, "instanceState/name"), VmState.UNKNOWN),
            unix_time(text(instance, "launchTime")),
            tags,
            zone=instance.findtext("subnetId", ""),
            spot=instance.findtext("instanceLifecycle") == "spot",
            sold_out=instance.findtext("stateReason/code") == "Server.InsufficientInstanceCapacity",
        )

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        params = self._parameters(request)
        # Some imitations of EC2 ignore client tokens. A listing may lag, so only a whole batch is proof.
        if request.token in self._unanswered:
            vms = self._of_token(request)
            if len(vms) >= request.count:
                self._unanswered.discard(request.token)
                return vms
        self._unanswered.add(request.token)
        try:
            vms = self._run(request, params)
        except (SoldOut, QuotaReached, Denied):
            self._unanswered.discard(request.token)
            raise
        self._unanswered.discard(request.token)
        return vms

    def _of_token(self, request: LaunchRequest) -> list[Vm]:
        return self._describe({TOKEN_TAG: request.token})

    def _run(self, request: LaunchRequest, params: Mapping[str, Any]) -> list[Vm]:
        """Ask for all the VMs and, if that is refused, for as many as EC2 has.

        There are two attempts because some imitations of EC2 start only `MinCount`. Both carry one token, so
        whichever of them started VMs, a repeat of the other starts none.
        """
        refusal = None
        for least in dict.fromkeys((request.count, 1)):
            try:
                reply = self._api.attempt(
                    "RunInstances", {**params, "MinCount": least}, [self.boot_script(request)]
                )
            except Failure as failure:
                if isinstance(failure.error, SoldOut | QuotaReached):
                    refusal = failure.error
                elif failure.code != TOKEN_REUSED:
                    raise failure.error from None
            else:
                with parsing("EC2's answer to a launch"):
                    if not len(child(reply, "instancesSet")):
                        raise KeyError("instances")
                    return [self._vm(instance, request.tags) for instance in _alive(reply)]
        if refusal:
            raise refusal
        if vms := self._of_token(request):
            return vms
        raise CloudError(
            f"token {request.token} was used with other launch settings, and no VM of it is listed"
        )

    def _parameters(self, request: LaunchRequest) -> dict[str, Any]:
        launch = self.launch_settings(request)
        device = (
            self._image(launch.image).findtext("rootDeviceName") if launch.disk and launch.image else None
        )
        return launch_request.parameters(request, launch, device)

    def terminate(self, vms: Sequence[Vm]) -> None:
        ids = [vm.id for vm in vms]
        batches = [ids[start : start + _MOST_AT_ONCE] for start in range(0, len(ids), _MOST_AT_ONCE)]
        protected = None
        while batches:
            batch = batches.pop()
            try:
                self._api.attempt("TerminateInstances", {"InstanceId": batch})
            except Failure as failure:
                if failure.code == _PROTECTED:
                    protected = failure.error
                elif failure.code not in _UNKNOWN_ID:
                    raise failure.error from None
                batches += _without_culprits(batch, str(failure.error))
        if protected:
            raise protected

    def console(self, vm: Vm) -> str:
        try:
            reply = self._api.attempt("GetConsoleOutput", {"InstanceId": vm.id, "Latest": True})
        except Failure as failure:
            if failure.code in _UNKNOWN_ID:
                return ""
            if failure.code != "UnsupportedOperation":
                raise failure.error from None
            # Only Nitro instances have the latest output.
            reply = self._api.call("GetConsoleOutput", {"InstanceId": vm.id})
        with parsing("EC2's console output"):
            return b64decode(reply.findtext("output", "")).decode(errors="replace")

    def boot_script(self, request: LaunchRequest) -> str:
        return launch_request.boot_script(request)

    def sizes_on_sale(self) -> Sequence[CatalogRow]:
        return catalog.instance_types(self._api)

    def catalog(self) -> Catalog:
        region = self.settings.region
        listed = bundled.priced(self.sizes_on_sale(), region)
        priced = with_current_prices(listed, "AWS", lambda: (catalog.on_demand_prices(self._api, region), {}))
        # Spot prices come from another API, under another permission, so either call may fail alone.
        spot_pools = [name for name, pool in self.pools.items() if pool.catalog and "spot" in pool.markets]
        subnets = {subnet for name in spot_pools or self.pools for subnet in self.launches[name].zone_names()}
        try:
            spot = catalog.spot_prices(self._api, () if "" in subnets else subnets)
        except CloudError as error:
            return priced._replace(failure=priced.failure or str(error)) if spot_pools else priced
        return priced._replace(rows=with_spot_prices(priced.rows, spot))

    def clock_offset(self) -> float | None:
        return self._api.transport.clock_offset_s

    def check_pool(self, pool: str, launch: Ec2Launch) -> Iterator[Finding]:
        if launch.image:
            yield self._check_image(f"image of pool {pool}", launch.image)
        for subnet in launch.subnets:
            cure = f"list subnets of {self.settings.region} that have free addresses under `launch.subnets`"
            yield attempt(f"subnet of pool {pool}", cure, partial(self._check_subnet, subnet))
        cure = "correct the pool's `launch`, or grant what config/ec2-policy.json lists"
        if self.pools[pool].sizes:
            yield attempt(f"launch in pool {pool}", cure, partial(self._dry_run, pool))

    def _image(self, image: str) -> Element:
        found = self._api.call("DescribeImages", {"ImageId": [image]}).find("imagesSet/item")
        if found is None or found.findtext("imageState") != "available":
            raise Denied(f"image {image} is not available in {self.settings.region}")
        return found

    def _check_image(self, subject: str, image: str) -> Finding:
        try:
            found = self._image(image)
        except CloudError as error:
            return Finding(Level.ERROR, subject, str(error), "set `launch.image` to an AMI of this region")
        if found.find("blockDeviceMapping/item/ebs[deleteOnTermination='false']") is not None:
            cure = "register the image with DeleteOnTermination, or for its root volume set `launch.disk`"
            return Finding(
                Level.WARNING, subject, f"a volume of {image} outlives each VM, and is billed", cure
            )
        return Finding(Level.OK, subject, f"{image} is available")

    def _check_subnet(self, subnet: str) -> str:
        reply = self._api.call("DescribeSubnets", {"SubnetId": [subnet]})
        with parsing("EC2's description of a subnet"):
            found = child(reply, "subnetSet/item")
            if not (free := int(text(found, "availableIpAddressCount"))):
                raise Denied(f"{subnet} has no free address")
            return f"{subnet} is in {text(found, 'availabilityZone')} and has {free} free addresses"

    def _dry_run(self, pool: str) -> str:
        offer = OfferKey(
            pool, next(iter(self.pools[pool].sizes)), "on_demand" not in self.pools[pool].markets
        )
        zone = self.launches[pool].zone_names()[0]
        request = LaunchRequest(self.cluster, "dryrun", offer, zone, 1, "dryrun", Joining("", "", {}))
        try:
            self._api.attempt(
                "RunInstances", {**self._parameters(request), "ClientToken": None, "DryRun": True}
            )
        except Failure as failure:
            if failure.code != "DryRunOperation":
                raise failure.error from None
        return f"EC2 accepts a dry run for {offer.size}"


def _alive(reservation: Element) -> Iterable[Element]:
    return (
        item
        for item in child(reservation, "instancesSet")
        if text(item, "instanceState/name") != "terminated"
    )


def _without_culprits(batch: Sequence[str], message: str) -> list[list[str]]:
    """Return the batches to try next, since one bad id fails its whole batch.

    The ids that the message names are dropped. If it names none, the batch is split in half.
    """
    named = set(re.findall(r"[\w-]+", message))
    rest = [id for id in batch if id not in named]
    if len(rest) < len(batch):
        return [rest] if rest else []
    return [rest[: len(rest) // 2], rest[len(rest) // 2 :]] if len(rest) > 1 else []
