"""Builds the one request that creates an Azure VM with a disk and a NIC, which are deleted with it."""

from base64 import b64encode
from typing import Any, NamedTuple

from nodemanager.clouds import boot, extra
from nodemanager.clouds.azure import AzureLaunch, AzureSettings, images
from nodemanager.clouds.fields import whole_gib
from nodemanager.model.vms import LaunchRequest

NODE_TAG = "nodemanager-node"
"""A tag on a network interface that names the VM for which it was created."""

_CUSTOM_DATA_LIMIT = 65535
_PLACEMENT_FIELDS = {
    "placement.group": "proximityPlacementGroup",
    "placement.scale_set": "virtualMachineScaleSet",
    "placement.availability_set": "availabilitySet",
}


class Choices(NamedTuple):
    """The settings of a launch that may depend on what Azure says of the image and the size."""

    security_type: str | None
    accelerated_networking: bool


def boot_script(request: LaunchRequest, name: str) -> str:
    return boot.compose(request, boot.known_name(name), notice=_notice(name))


def _notice(name: str) -> str:
    # The first call turns the service on, which may take two minutes. Every VM of a scale set or an
    # availability set is told of all their events, so each event gets a line, which must name this VM.
    return rf"""events=$({boot.CURL} --max-time "${{events_wait_s:-150}}" -H 'Metadata: true' \
        {boot.METADATA}'/metadata/scheduledevents?api-version=2020-07-01') && events_wait_s=5 &&
        echo "$events" | tr -d ' \r\n' | tr '}}' '\n' | grep '"EventType":"Preempt"' |
        grep -qiE '"Resources":\[[^]]*"_?{name}"'""".strip()


def body(
    request: LaunchRequest, name: str, cloud: AzureSettings, launch: AzureLaunch, choices: Choices
) -> dict[str, Any]:
    tags = {**launch.tags, **request.tags}
    key = {"path": f"/home/{launch.admin_user}/.ssh/authorized_keys", "keyData": launch.ssh_key.strip()}
    properties: dict[str, Any] = {
        "hardwareProfile": {"vmSize": request.offer.size},
        "storageProfile": _storage(launch, choices),
        "securityProfile": _security(launch, choices),
        "osProfile": {
            "computerName": name,
            "adminUsername": launch.admin_user,
            "customData": b64encode(boot.within(_CUSTOM_DATA_LIMIT, boot_script(request, name))).decode(),
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
        "networkProfile": _network(name, launch, choices, tags),
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
    }
    if request.offer.spot:
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1}}
    linked = launch.linked(cloud)
    properties |= {field: {"id": linked[key]} for key, field in _PLACEMENT_FIELDS.items() if key in linked}
    if launch.reservation:
        properties["capacityReservation"] = {"capacityReservationGroup": {"id": linked["reservation"]}}
    identity = None
    if launch.identity:
        identity = {"type": "UserAssigned", "userAssignedIdentities": {launch.identity: {}}}
    machine = {
        "location": cloud.location,
        "zones": [request.zone] if request.zone else None,
        "tags": tags,
        "identity": identity,
        "properties": properties,
    }
    return extra.merge(machine, launch.extra)


def _security(launch: AzureLaunch, choices: Choices) -> dict[str, Any] | None:
    if choices.security_type is None:
        return None
    if choices.security_type == "Standard":
        return {"securityType": "Standard"}
    uefi = {"secureBootEnabled": launch.secure_boot, "vTpmEnabled": True}
    return {"securityType": choices.security_type, "uefiSettings": uefi}


def _storage(launch: AzureLaunch, choices: Choices) -> dict[str, Any]:
    managed: dict[str, Any] = {"storageAccountType": launch.disk_type}
    if choices.security_type == "ConfidentialVM":
        managed["securityProfile"] = {"securityEncryptionType": "VMGuestStateOnly"}
    return {
        "imageReference": images.reference(launch.image),
        "osDisk": {
            "createOption": "FromImage",
            "deleteOption": "Delete",
            "diskSizeGB": whole_gib(launch.disk) if launch.disk else None,
            "managedDisk": managed,
        },
    }


def _network(name: str, launch: AzureLaunch, choices: Choices, tags: dict[str, str]) -> dict[str, Any]:
    properties = {
        "primary": True,
        "deleteOption": "Delete",
        "enableAcceleratedNetworking": choices.accelerated_networking,
        "networkSecurityGroup": {"id": launch.security_group} if launch.security_group else None,
        "ipConfigurations": [{"name": "primary", "properties": {"subnet": {"id": launch.subnet}}}],
    }
    interface = {"name": f"{name}-nic", "tags": {**tags, NODE_TAG: name}, "properties": properties}
    return {"networkApiVersion": "2022-11-01", "networkInterfaceConfigurations": [interface]}
