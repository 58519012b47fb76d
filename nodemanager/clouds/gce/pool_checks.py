"""Checks, for `doctor`, what one pool names. Compute Engine has no dry run, so each thing is read."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from nodemanager.clouds import checks, extra
from nodemanager.clouds.catalog import CatalogRow
from nodemanager.clouds.checks import Obstacle, attempt
from nodemanager.clouds.gce import GceLaunch, GcePlacement, GceSettings, paths
from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.gce.catalog import machine_types_in
from nodemanager.clouds.gce.launch_request import has_tier_1, series
from nodemanager.clouds.replies import expect, parsing, scrub
from nodemanager.model.catalog import ARM64, X86_64
from nodemanager.model.errors import CloudError, Denied
from nodemanager.model.findings import Finding, Level
from nodemanager.model.wording import some_of
from nodemanager.settings.schema import Pool

_ARCHITECTURES = {"ARM64": ARM64, "X86_64": X86_64}
_MOST_LABELS = 58
"""Google takes 64, and six are ours."""


class Fault(NamedTuple):
    """What is wrong with a resource that exists. `message` follows the resource's path."""

    level: Level
    message: str
    cure: str


Judge = Callable[[Mapping[str, Any]], Fault | None]


def check_zone(settings: GceSettings, zone: str) -> str:
    if not paths.is_our_zone(settings, zone) or "/" in zone:
        raise Denied(f"{zone} is not a zone of {settings.region}, so its VMs would never be listed")
    return f"{zone} is in {settings.region}"


def _check_labels(labels: Mapping[str, str]) -> str:
    if len(labels) > _MOST_LABELS:
        raise Denied(f"Google leaves room for {_MOST_LABELS} labels beside the daemon's; remove some")
    for key, value in labels.items():
        allowed = all(re.fullmatch(r"[\w-]{0,63}", text) and text == text.lower() for text in (key, value))
        if not allowed or not key[:1].isalpha():
            raise Denied(f"Google refuses the label `{key}: {value}`")
    return "Google allows each"


class PoolChecks:
    """One run of the checks of a pool. Later checks use the template and the image that earlier ones read."""

    def __init__(self, api: GceApi, settings: GceSettings, name: str, pool: Pool, launch: GceLaunch) -> None:
        self._api, self._settings, self._name, self._pool, self._launch = api, settings, name, pool, launch
        self._zones = [zone for zone in launch.zones if paths.is_our_zone(settings, zone)]
        self._template: Mapping[str, Any] = {}
        self._image_name = launch.image
        self._architecture: str | None = None

    def run(self) -> Iterator[Finding]:
        launch, settings = self._launch, self._settings
        for zone in launch.zones:
            cure = f"list zones of {settings.region} under `launch.zones`"
            yield attempt(self._subject("zone"), cure, partial(check_zone, settings, zone))
        if launch.labels:
            cure = "in `launch.labels` use up to 63 of a-z, 0-9, _ and -, and start each key with a letter"
            yield attempt(self._subject("labels"), cure, partial(_check_labels, launch.labels))
        if launch.instance_template:
            path = paths.template(settings, launch.instance_template)
            yield self._read("template", "instance_template", path, self._judge_template)
        if self._image_name:
            key = "image" if launch.image else "instance_template"
            yield self._read("image", key, paths.image(settings, self._image_name), self._judge_image)
        if launch.subnetwork:
            yield self._read("subnet", "subnetwork", paths.subnetwork(settings, launch.subnetwork))
        if launch.placement:
            yield from self._check_placement(launch.placement)
        if launch.reservation:
            path_in = partial(paths.reservation, settings, name=launch.reservation)
            yield from self._in_each_zone("reservation", path_in, self._judge_reservation)
        if launch.accelerator:
            for found in self._in_each_zone("accelerator", self._accelerator_path):
                # Only the sizes that have `gpus` need it.
                yield _at_most_a_warning(found)
        if self._zones and self._pool.sizes:
            yield self._check_sizes()

    def _subject(self, thing: str) -> str:
        return f"{thing} of pool {self._name}"

    def _check_placement(self, placement: GcePlacement) -> Iterator[Finding]:
        path = f"{paths.region(self._settings)}/resourcePolicies/{placement.group}"
        yield self._read("placement", "placement", path, self._judge_policy)
        for name in placement.rdma_subnetworks:
            yield self._read(
                "RDMA subnet", "placement.rdma_subnetworks", paths.subnetwork(self._settings, name)
            )
        billed = sorted(filter(has_tier_1, self._pool.sizes))
        if billed and placement.fast_network and "networkPerformanceConfig" not in self._launch.extra:
            message = (
                f"`launch.placement` turns on Tier_1 networking for {some_of(billed)}, "
                "which Google bills on top of the VM, and which the catalog's prices leave out"
            )
            cure = (
                "count it in each price under `sizes`, "
                "or turn it off with `launch.extra: {networkPerformanceConfig: null}`"
            )
            yield Finding(Level.WARNING, self._subject("network"), message, cure)

    def _accelerator_path(self, zone: str) -> str:
        return f"{self._api.project}/zones/{zone}/acceleratorTypes/{self._launch.accelerator}"

    def _read(self, thing: str, key: str, path: str, judge: Judge | None = None) -> Finding:
        """Check that a resource exists and is ready, and that `judge` finds no fault with it."""
        subject = self._subject(thing)
        try:
            with parsing(path):
                resource = self._api.get(path)
                if (status := resource.get("status", "READY")) != "READY":
                    raise Denied(f"{path} is {scrub(str(status))}")
                fault = judge(resource) if judge else None
        except CloudError as error:
            cure = f"correct `launch.{key}`, or let the daemon's account read it"
            return Finding(Level.ERROR, subject, str(error), cure)
        if fault:
            return Finding(fault.level, subject, f"{path} {fault.message}", fault.cure)
        return Finding(Level.OK, subject, f"{path} exists")

    def _in_each_zone(
        self, key: str, path_in: Callable[[str], str], judge: Judge | None = None
    ) -> list[Finding]:
        """Check a zonal resource. A zone that cannot use it is only a warning while another can."""
        findings = [self._read(key, key, path_in(zone), judge) for zone in self._zones]
        if all(finding.level is Level.ERROR for finding in findings):
            return findings[:1]
        return [_at_most_a_warning(finding) for finding in findings]

    def _judge_template(self, template: Mapping[str, Any]) -> Fault | None:
        self._template = expect(dict, template["properties"])
        disks = [] if self._launch.image else self._template.get("disks", [])
        for disk in disks:
            if disk.get("boot"):
                self._image_name = disk.get("initializeParams", {}).get("sourceImage")
        if any("initializeParams" in disk and not disk.get("autoDelete") for disk in disks):
            cure = "make the template again with auto-delete on each disk that it creates"
            return Fault(Level.ERROR, "creates a disk that would outlive its VM", cure)
        scheduling = self._template.get("scheduling", {})
        if scheduling.get("provisioningModel") == "SPOT" and "on_demand" in self._pool.markets:
            cure = "use a standard template, and let `markets` choose spot"
            return Fault(Level.WARNING, "is for spot VMs, and on-demand ones may refuse its scheduling", cure)
        return None

    def _judge_image(self, image: Mapping[str, Any]) -> Fault | None:
        self._architecture = _ARCHITECTURES.get(image.get("architecture", ""))
        features = {feature["type"] for feature in image.get("guestOsFeatures", [])}
        for feature, needed_by in self._features_needed().items():
            if feature not in features:
                cure = f"create the image with --guest-os-features={feature}, or do without {needed_by}"
                return Fault(Level.ERROR, f"lacks the feature {feature}, which {needed_by} needs", cure)
        return None

    def _features_needed(self) -> dict[str, str]:
        """Return the guest OS features that the pool's VMs need, and what needs each."""
        properties, needs = extra.merge(self._template, self._launch.extra), {}
        if self._launch.placement and self._launch.placement.fast_network:
            needs["GVNIC"] = "`placement.fast_network`"
        if any(properties.get("shieldedInstanceConfig", {}).values()):
            needs["UEFI_COMPATIBLE"] = "Shielded VM"
        confidential = properties.get("confidentialInstanceConfig", {})
        kind = confidential.get("confidentialInstanceType")
        if kind in ("SEV", "SEV_SNP", "TDX") or (not kind and confidential.get("enableConfidentialCompute")):
            needs[f"{kind or 'SEV'}_CAPABLE"] = "Confidential VM"
        return needs

    def _judge_policy(self, policy: Mapping[str, Any]) -> Fault | None:
        group = policy.get("groupPlacementPolicy", {})
        cure = "create it with `--collocation=collocated`, and without `--vm-count`"
        if group.get("collocation") != "COLLOCATED":
            return Fault(Level.ERROR, "is not a compact placement policy", cure)
        if count := group.get("vmCount"):
            return Fault(Level.WARNING, f"works only with exactly {count} VMs", cure)
        return None

    def _judge_reservation(self, reservation: Mapping[str, Any]) -> Fault | None:
        if not reservation.get("specificReservationRequired"):
            cure = "create it with `--require-specific-reservation`, or drop `launch.reservation`"
            return Fault(Level.ERROR, "is consumed automatically, so no VM can name it", cure)
        size = reservation.get("specificReservation", {}).get("instanceProperties", {}).get("machineType")
        if size and (others := sorted(self._pool.sizes.keys() - {size})):
            level = Level.WARNING if size in self._pool.sizes else Level.ERROR
            return Fault(level, f"holds {size}, not {some_of(others)}", f"give the pool only the size {size}")
        if reservation.get("deploymentType") == "DENSE" and not self._is_reservation_bound():
            return Fault(Level.WARNING, "is a dense one", "set `launch.reservation_bound: true`")
        return None

    def _is_reservation_bound(self) -> bool:
        inherited = self._template.get("scheduling", {}).get("provisioningModel")
        return self._launch.reservation_bound or inherited == "RESERVATION_BOUND"

    def _check_sizes(self) -> Finding:
        """Check each size against each zone and the image, with one listing for each zone."""
        tried: list[tuple[str, Obstacle | None]] = []
        for zone in self._zones:
            try:
                here = {kind.row.name: kind.row for kind in machine_types_in(self._api, zone)}
            except CloudError as error:
                cure = "check `launch.zones`, and grant compute.machineTypes.list"
                return Finding(Level.WARNING, self._subject("offers"), f"not checked: {error}", cure)
            tried += [
                (size, self._obstacle(here.get(size) or _like_custom(size, here), zone))
                for size in self._pool.sizes
            ]
        suits = f", and each is {self._architecture} like the image" if self._architecture else ""
        return checks.offers(self._name, tried, f"each zone has every size{suits}")

    def _obstacle(self, row: CatalogRow | None, zone: str) -> Obstacle | None:
        if row is None:
            return Obstacle(f"not sold in {zone}", "change `launch.zones`")
        if self._architecture not in (None, row.architecture):
            return Obstacle(
                f"cannot run the image, which is for {self._architecture}", "change `launch.image`"
            )
        return None


def _like_custom(size: str, listed: Mapping[str, CatalogRow]) -> CatalogRow | None:
    """Return a listed machine type of a custom type's series, since Google lists no custom ones."""
    if not (custom := re.fullmatch(r"(?:(\w+)-)?custom-\w+-\d+(?:-ext)?", size)):
        return None
    return next((row for row in listed.values() if series(row.name) == (custom[1] or "n1")), None)


def _at_most_a_warning(finding: Finding) -> Finding:
    return replace(finding, level=Level.WARNING) if finding.level is Level.ERROR else finding
