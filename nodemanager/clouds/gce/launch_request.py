"""Builds the boot script and the request for Compute Engine's bulkInsert."""

import re
from typing import Any

from nodemanager.clouds import boot
from nodemanager.clouds.fields import whole_gib
from nodemanager.clouds.gce import GceLaunch, GceSettings
from nodemanager.model.vms import LaunchRequest

_METADATA_LIMIT = 256 * 1024
_METADATA = f"""
metadata() {{
    {boot.CURL} \\
        -H 'Metadata-Flavor: Google' {boot.METADATA}/computeMetadata/v1/instance/"$1"
}}
"""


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


def _path(name: str, home: str) -> str:
    return name[name.index("projects/") :] if "projects/" in name else f"{home}/{name}"


def image_path(settings: GceSettings, image: str) -> str:
    return _path(image, f"projects/{settings.project}/global/images")


def template_path(settings: GceSettings, template: str) -> str:
    return _path(template, f"projects/{settings.project}/global/instanceTemplates")


def subnetwork_path(settings: GceSettings, subnetwork: str) -> str:
    return _path(subnetwork, f"projects/{settings.project}/regions/{settings.region}/subnetworks")


def body(request: LaunchRequest, settings: GceSettings, launch: GceLaunch, gpus: int) -> dict[str, Any]:
    labels = {**launch.labels, **{key: label(value) for key, value in request.tags.items()}}
    metadata = {**request.tags, "startup-script": boot.within(_METADATA_LIMIT, boot_script(request)).decode()}
    properties: dict[str, Any] = {
        "machineType": request.offer.size,
        "labels": labels,
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "scheduling": _scheduling(request.offer.spot, gpus),
    }
    if launch.image:
        properties["disks"] = _disks(image_path(settings, launch.image), launch, labels)
    if launch.subnetwork or launch.public_ip or not launch.instance_template:
        properties["networkInterfaces"] = [_interface(settings, launch)]
    if launch.network_tags:
        properties["tags"] = {"items": launch.network_tags}
    if launch.service_account:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        properties["serviceAccounts"] = [{"email": launch.service_account, "scopes": scopes}]
    if launch.accelerator and gpus:
        properties["guestAccelerators"] = [{"acceleratorType": launch.accelerator, "acceleratorCount": gpus}]
    template = template_path(settings, launch.instance_template) if launch.instance_template else None
    return {
        "count": str(request.count),
        "minCount": "1",
        "perInstanceProperties": {name: {} for name in request.names},
        "sourceInstanceTemplate": template,
        "instanceProperties": properties,
    }


def _scheduling(spot: bool, gpus: int) -> dict[str, Any]:
    return {
        "provisioningModel": "SPOT" if spot else "STANDARD",
        "instanceTerminationAction": "DELETE" if spot else None,
        # A VM that lost its jobs is replaced, not started again.
        "automaticRestart": False if spot or gpus else None,
        "onHostMaintenance": "TERMINATE" if spot or gpus else None,
    }


def _disks(image: str, launch: GceLaunch, labels: dict[str, str]) -> list[dict[str, Any]]:
    size = str(whole_gib(launch.disk)) if launch.disk else None
    source = {"sourceImage": image, "diskSizeGb": size, "diskType": launch.disk_type, "labels": labels}
    local = {"type": "SCRATCH", "interface": "NVME", "initializeParams": {"diskType": "local-ssd"}}
    disks: list[dict[str, Any]] = [{"boot": True, "initializeParams": source}]
    disks += [local for _ in range(launch.local_ssds)]
    return [{**disk, "autoDelete": True} for disk in disks]


def _interface(settings: GceSettings, launch: GceLaunch) -> dict[str, Any]:
    return {
        "network": None if launch.subnetwork else "global/networks/default",
        "subnetwork": subnetwork_path(settings, launch.subnetwork) if launch.subnetwork else None,
        "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}] if launch.public_ip else None,
    }
