"""Builds the one request that creates an Azure VM with a disk and a NIC, which are deleted with it."""

from base64 import b64encode
from typing import Any

from nodemanager.clouds import boot
from nodemanager.clouds.azure import AzureLaunch
from nodemanager.clouds.fields import whole_gib
from nodemanager.model.vms import LaunchRequest

NODE_TAG = "nodemanager-node"
"""A tag on a network interface that names the VM for which it was created."""

_CUSTOM_DATA_LIMIT = 65535
_NOTICE = f"""{boot.CURL} -H 'Metadata: true' \\
        {boot.METADATA}'/metadata/scheduledevents?api-version=2020-07-01' | grep -q '"Preempt"'"""


def boot_script(request: LaunchRequest, name: str) -> str:
    return boot.compose(request, boot.known_name(name), notice=_NOTICE)


def body(request: LaunchRequest, name: str, location: str, launch: AzureLaunch) -> dict[str, Any]:
    tags = {**launch.tags, **request.tags}
    key = {"path": f"/home/{launch.admin_user}/.ssh/authorized_keys", "keyData": launch.ssh_key}
    properties: dict[str, Any] = {
        "hardwareProfile": {"vmSize": request.offer.size},
        "storageProfile": _storage(launch),
        "osProfile": {
            "computerName": name,
            "adminUsername": launch.admin_user,
            "customData": b64encode(boot.within(_CUSTOM_DATA_LIMIT, boot_script(request, name))).decode(),
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
        "networkProfile": _network(name, launch, tags),
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
    }
    if request.offer.spot:
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1}}
    identity = None
    if launch.identity:
        identity = {"type": "UserAssigned", "userAssignedIdentities": {launch.identity: {}}}
    return {
        "location": location,
        "zones": [request.zone] if request.zone else None,
        "tags": tags,
        "identity": identity,
        "properties": properties,
    }


def image_reference(image: str) -> dict[str, str]:
    if image.startswith("/"):
        return {"id": image}
    return dict(zip(("publisher", "offer", "sku", "version"), image.split(":"), strict=True))


def _storage(launch: AzureLaunch) -> dict[str, Any]:
    return {
        "imageReference": image_reference(launch.image),
        "osDisk": {
            "createOption": "FromImage",
            "deleteOption": "Delete",
            "diskSizeGB": whole_gib(launch.disk) if launch.disk else None,
            "managedDisk": {"storageAccountType": launch.disk_type},
        },
    }


def _network(name: str, launch: AzureLaunch, tags: dict[str, str]) -> dict[str, Any]:
    properties = {
        "primary": True,
        "deleteOption": "Delete",
        "enableAcceleratedNetworking": launch.accelerated_networking,
        "networkSecurityGroup": {"id": launch.security_group} if launch.security_group else None,
        "ipConfigurations": [{"name": "primary", "properties": {"subnet": {"id": launch.subnet}}}],
    }
    interface = {"name": f"{name}-nic", "tags": {**tags, NODE_TAG: name}, "properties": properties}
    return {"networkApiVersion": "2022-11-01", "networkInterfaceConfigurations": [interface]}
