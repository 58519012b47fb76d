"""Builds the boot script and the request for Compute Engine's bulkInsert."""

import re
from collections.abc import Mapping
from typing import Any

from nodemanager.clouds import boot, extra
from nodemanager.clouds.fields import whole_gib
from nodemanager.clouds.gce import GceLaunch, GceSettings, paths
from nodemanager.model.vms import LaunchRequest

_METADATA_LIMIT = 256 * 1024
_METADATA = f"""
metadata() {{
    {boot.CURL} \\
        -H 'Metadata-Flavor: Google' {boot.METADATA}/computeMetadata/v1/instance/"$1"
}}
"""
_PREEMPTION_NOTICE = {"seconds": "120"}
"""Without this, Google shuts a spot VM down as it gives notice, and the node has no time to drain."""
_OUTPUT_ONLY = ("kind", "name", "fingerprint", "ipv6AccessType")
_CANNOT_MIGRATE = ("a2", "a3", "a4", "a4x", "g2", "g4", "h3", "h4d")
_TIER_1_FROM_CPUS = {
    "c2": 30,
    "c2d": 32,
    "c3": 44,
    "c3d": 30,
    "c4": 48,
    "c4a": 32,
    "c4d": 48,
    "m3": 64,
    "n2": 32,
    "n2d": 48,
    "z3": 44,
}
"""The fewest vCPUs with which each series has Tier_1 networking, by Google's manual. The API does not say."""
_TIER_1_C4_LOCAL_SSD_CPUS = 288


def boot_script(request: LaunchRequest) -> str:
    return boot.compose(
        request,
        boot.name_in_batch(request, "metadata name | sed 's/.*-//'"),
        helpers=_METADATA if request.count > 1 or request.offer.spot else "",
        notice="metadata preempted | grep -q TRUE",
        console_wait_s=30,  # Google shows only a running VM's console, which `doctor --boot` polls.
    )


def label(value: str) -> str:
    """Return as much of a tag's value as a label can hold. The exact value goes into the VM's metadata."""
    return re.sub(r"[^a-z0-9_-]", "_", value.lower())[:63]


def body(
    request: LaunchRequest, settings: GceSettings, launch: GceLaunch, gpus: int, template: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the request. `template` holds the properties of the pool's instance template, if it has one.

    Google merges our properties into the template's, but replaces whole lists, so we merge those.
    """
    size = request.offer.size
    labels = {**launch.labels, **{key: label(value) for key, value in request.tags.items()}}
    properties: dict[str, Any] = {
        "machineType": size,
        "labels": labels,
        "metadata": {"items": _metadata(request, template)},
        "scheduling": _scheduling(request, launch, gpus, template.get("scheduling", {})),
    }
    if launch.image:
        properties["disks"] = _disks(paths.image(settings, launch.image), launch, labels)
    if launch.subnetwork or launch.public_ip or launch.placement or not launch.instance_template:
        properties["networkInterfaces"] = _interfaces(settings, launch, size, template)
    if launch.network_tags:
        properties["tags"] = {"items": launch.network_tags}
    if launch.service_account:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        properties["serviceAccounts"] = [{"email": launch.service_account, "scopes": scopes}]
    if launch.accelerator and gpus:
        properties["guestAccelerators"] = [{"acceleratorType": launch.accelerator, "acceleratorCount": gpus}]
    if launch.placement:
        properties["resourcePolicies"] = [launch.placement.group]
        if launch.placement.fast_network and has_tier_1(size):
            properties["networkPerformanceConfig"] = {"totalEgressBandwidthTier": "TIER_1"}
    if launch.reservation:
        properties["reservationAffinity"] = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [launch.reservation],
        }
    source = paths.template(settings, launch.instance_template) if launch.instance_template else None
    return {
        "count": str(request.count),
        "minCount": str(request.least),
        "perInstanceProperties": {name: {} for name in request.names},
        "sourceInstanceTemplate": source,
        "instanceProperties": extra.merge(properties, launch.extra),
    }


def series(size: str) -> str:
    """Return a machine type's series: `n2` for `n2-standard-4`."""
    return size.partition("-")[0]


def _is_metal(size: str) -> bool:
    return "metal" in size.split("-")


def has_tier_1(size: str) -> bool:
    cpus = re.search(r"-([0-9]+)", size)
    fewest = _TIER_1_FROM_CPUS.get(series(size))
    if series(size) == "c4" and "lssd" in size.split("-"):
        fewest = _TIER_1_C4_LOCAL_SSD_CPUS
    return bool(cpus and fewest and int(cpus[1]) >= fewest)


def _metadata(request: LaunchRequest, template: Mapping[str, Any]) -> list[dict[str, str]]:
    inherited = {
        item["key"]: item.get("value", "")
        for item in template.get("metadata", {}).get("items", [])
        if not item["key"].startswith(("nodemanager-", "startup-script"))
    }
    script = boot.within(_METADATA_LIMIT, boot_script(request)).decode()
    metadata = {**inherited, **request.tags, "startup-script": script}
    return [{"key": key, "value": value} for key, value in metadata.items()]


def _scheduling(
    request: LaunchRequest, launch: GceLaunch, gpus: int, inherited: Mapping[str, Any]
) -> dict[str, Any]:
    size = request.offer.size
    scheduling: dict[str, Any] = {"provisioningModel": "STANDARD"}
    if request.offer.spot:
        scheduling = {"provisioningModel": "SPOT", "preemptionNoticeDuration": _PREEMPTION_NOTICE}
    elif launch.reservation_bound:
        scheduling = {"provisioningModel": "RESERVATION_BOUND"}
    elif inherited.get("provisioningModel") in ("RESERVATION_BOUND", "FLEX_START"):
        scheduling = {"provisioningModel": inherited["provisioningModel"]}
    elif inherited.get("preemptible"):
        scheduling["preemptible"] = False
    is_standard = scheduling["provisioningModel"] == "STANDARD"
    if not is_standard:
        scheduling["instanceTerminationAction"] = "DELETE"
    # TERMINATE cannot be sent always: E2 refuses it on demand.
    if not is_standard or gpus or launch.placement or series(size) in _CANNOT_MIGRATE or _is_metal(size):
        # A VM that lost its jobs is replaced, not started again.
        scheduling |= {"onHostMaintenance": "TERMINATE", "automaticRestart": False}
    return scheduling


def _disks(image: str, launch: GceLaunch, labels: dict[str, str]) -> list[dict[str, Any]]:
    size = str(whole_gib(launch.disk)) if launch.disk else None
    source = {"sourceImage": image, "diskSizeGb": size, "diskType": launch.disk_type, "labels": labels}
    local = {"type": "SCRATCH", "interface": "NVME", "initializeParams": {"diskType": "local-ssd"}}
    disks: list[dict[str, Any]] = [{"boot": True, "initializeParams": source}]
    disks += [local for _ in range(launch.local_ssds)]
    return [{**disk, "autoDelete": True} for disk in disks]


def _interfaces(
    settings: GceSettings, launch: GceLaunch, size: str, template: Mapping[str, Any]
) -> list[dict[str, Any]]:
    inherited = [_writable(each) for each in template.get("networkInterfaces", [])]
    first, *others = inherited or [{"network": "global/networks/default"}]
    if launch.subnetwork:
        # The rest of a template's interface, such as its address, belongs to the template's subnetwork.
        first = {"subnetwork": paths.subnetwork(settings, launch.subnetwork), "nicType": first.get("nicType")}
    if launch.public_ip and not first.get("accessConfigs"):
        first["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT"}]
    if placement := launch.placement:
        if placement.fast_network and not _is_metal(size):  # Bare metal has only IDPF.
            first["nicType"] = "GVNIC"
        kind = "IRDMA" if series(size) == "h4d" else "MRDMA"
        for name in placement.rdma_subnetworks:
            others.append({"subnetwork": paths.subnetwork(settings, name), "nicType": kind})
    return [first, *others]


def _writable(interface: Mapping[str, Any]) -> dict[str, Any]:
    """Return a template's interface without the fields that Google fills in."""
    kept = {key: value for key, value in interface.items() if key not in _OUTPUT_ONLY}
    for key in kept.keys() & {"accessConfigs", "ipv6AccessConfigs"}:
        kept[key] = [{name: value for name, value in each.items() if name != "kind"} for each in kept[key]]
    return kept
