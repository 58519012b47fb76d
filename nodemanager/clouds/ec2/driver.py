"""Lists, launches and terminates EC2 instances."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.catalog import Catalog, CatalogRow, with_current_prices, with_spot_prices
from nodemanager.clouds.ec2 import (
    Ec2Launch,
    Ec2Settings,
    account_checks,
    bundled,
    catalog,
    documents,
    instances,
    launch_request,
)
from nodemanager.clouds.ec2.api import TOKEN_REUSED, Ec2Api, Failure, child, text
from nodemanager.clouds.ec2.pool_checks import PoolChecks, describe_image
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import parsing, unix_time
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut
from nodemanager.model.findings import Finding
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import CLUSTER_TAG, TOKEN_TAG, Joining, LaunchRequest, Vm, node_name

_MOST_AT_ONCE = 1000
_UNKNOWN_ID = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
_PROTECTED = "OperationNotPermitted"
_UNREAD = ("networkInterfaceSet", "blockDeviceMapping")
"""The parts of an instance's description that a listing need not parse. They are half of it."""


class Ec2(Driver[Ec2Settings, Ec2Launch]):
    """The driver for EC2."""

    access_cure = (
        "check `region`, and give this user AWS credentials with the policy in config/ec2-policy.json"
    )
    home_credentials = (".aws/credentials", ".aws/config")

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._api = Ec2Api(self.settings)
        self._unanswered: set[str] = set()
        """The tokens of launches whose outcome is unknown."""
        self._types: Mapping[str, catalog.InstanceType] | None = None
        self._reservations: Mapping[bytes, list[Vm]] = {}
        """The VMs of each reservation in the last listing, by a digest of the XML that describes them."""

    def list_vms(self) -> Sequence[Vm]:
        vms, self._reservations = self._describe({}, self._reservations)
        return self._last_listing.replace(vms)

    def _describe(
        self, tags: Mapping[str, str], known: Mapping[bytes, list[Vm]]
    ) -> tuple[list[Vm], dict[bytes, list[Vm]]]:
        """Return our VMs that have these tags, and the same by reservation. Those `known` are not parsed."""
        tags = {CLUSTER_TAG: self.cluster, **tags}
        filters: list[object] = [{"Name": f"tag:{key}", "Value": [value]} for key, value in tags.items()]
        params = {"Filter": filters, "MaxResults": _MOST_AT_ONCE}
        parse = partial(documents.parse_around, tag="instancesSet")
        vms, reservations = [], {}
        with parsing("EC2's listing"):
            for reservation in self._api.items("DescribeInstances", params, "reservationSet", parse):
                listed = child(reservation, "instancesSet")
                digest = documents.digest(listed)
                own = known.get(digest) or self._tagged(documents.parsed(listed, _UNREAD), tags)
                reservations[digest] = own
                vms += own
        return list({vm.id: vm for vm in vms}.values()), reservations

    def _tagged(self, listed: Element, tags: Mapping[str, str]) -> list[Vm]:
        vms = []
        for instance in filter(instances.is_listed, listed):
            own = {text(tag, "key"): tag.findtext("value", "") for tag in instances.tags(instance)}
            if tags.items() <= own.items():
                vms.append(self._vm(instance, own))
        return vms

    def _vm(self, instance: Element, tags: Mapping[str, str]) -> Vm:
        id, token = text(instance, "instanceId"), tags.get(TOKEN_TAG)
        return self.tagged_vm(
            id,
            node_name(self.cluster, token, int(text(instance, "amiLaunchIndex"))) if token else id,
            instances.state(instance),
            unix_time(text(instance, "launchTime")),
            tags,
            zone=instance.findtext("subnetId", ""),
            spot=instance.findtext("instanceLifecycle") == "spot",
            **instances.reason(instance),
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
        vms, _ = self._describe({TOKEN_TAG: request.token}, {})
        return vms

    def _run(self, request: LaunchRequest, params: Mapping[str, Any]) -> list[Vm]:
        """Make the one call. EC2 remembers a token even if it refuses, so no smaller call can follow."""
        try:
            reply = self._api.attempt("RunInstances", params, [self.boot_script(request)])
        except Failure as failure:
            if failure.code != TOKEN_REUSED:
                raise failure.error from None
        else:
            with parsing("EC2's answer to a launch"):
                if not len(launched := child(reply, "instancesSet")):
                    raise KeyError("instances")
                return [
                    self._vm(instance, request.tags) for instance in filter(instances.is_listed, launched)
                ]
        if vms := self._of_token(request):
            return vms
        raise CloudError(
            f"token {request.token} was used with other launch settings, and no VM of it is listed"
        )

    def _parameters(self, request: LaunchRequest) -> dict[str, Any]:
        launch = self.launch_settings(request)
        hardware = launch_request.Hardware()
        if launch.disk and launch.image:
            root_device = describe_image(self._api, launch.image).findtext("rootDeviceName")
            hardware = hardware._replace(root_device=root_device)
        if launch.placement and launch.placement.efa:
            reply = self._api.call("DescribeInstanceTypes", {"InstanceType": [request.offer.size]})
            with parsing("EC2's description of an instance type"):
                network = child(reply, "instanceTypeSet/item/networkInfo")
                hardware = hardware._replace(
                    network_cards=int(network.findtext("maximumNetworkCards", "1")),
                    efas=int(network.findtext("efaInfo/maximumEfaInterfaces", "0")),
                )
        return launch_request.parameters(request, launch, hardware)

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
        return catalog.rows(self._types_for_doctor())

    def _types_for_doctor(self) -> Mapping[str, catalog.InstanceType]:
        if self._types is None:
            names = {name for pool in self.pools.values() for name in pool.sizes}
            self._types = catalog.instance_types(self._api, names)
        return self._types

    def catalog(self) -> Catalog:
        region = self.settings.region
        listed = bundled.priced(catalog.rows(catalog.instance_types(self._api)), region)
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

    def check_account(self) -> Iterator[Finding]:
        yield account_checks.check_rights(self._api, self.cluster)
        yield account_checks.check_encryption(self._api)

    def check_pool(self, pool: str, launch: Ec2Launch) -> Iterator[Finding]:
        return PoolChecks(self._api, pool, launch, self.offers(pool)).run(
            self._types_for_doctor, self._dry_run
        )

    def read_quotas(self) -> Sequence[Quota]:
        vcpus = {offer: self.pools[offer.pool].sizes[offer.size].cpus for offer in self._offers_under_quota()}
        return account_checks.read_quotas(self._api, vcpus)

    def _dry_run(self, offer: OfferKey, subnet: str) -> None:
        request = LaunchRequest(self.cluster, "dryrun", offer, subnet, 1, "dryrun", Joining("", "", {}))
        try:
            self._api.attempt(
                "RunInstances", {**self._parameters(request), "ClientToken": None, "DryRun": True}
            )
        except Failure as failure:
            if failure.code != "DryRunOperation":
                raise failure.error from None


def _without_culprits(batch: Sequence[str], message: str) -> list[list[str]]:
    """Return the batches to try next, since one bad id fails its whole batch.

    The ids that the message names are dropped. If it names none, the batch is split in half.
    """
    named = set(re.findall(r"[\w-]+", message))
    rest = [id for id in batch if id not in named]
    if len(rest) < len(batch):
        return [rest] if rest else []
    return [rest[: len(rest) // 2], rest[len(rest) // 2 :]] if len(rest) > 1 else []
