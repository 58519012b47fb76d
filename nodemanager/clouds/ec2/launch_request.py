"""Builds the boot script and the parameters for EC2's RunInstances."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from nodemanager.clouds import boot, extra
from nodemanager.clouds.ec2 import Ec2Launch
from nodemanager.clouds.fields import whole_gib
from nodemanager.model.vms import LaunchRequest

_USER_DATA_LIMIT = 16384
_METADATA = f"""
metadata() (
    token=$({boot.CURL} -X PUT \\
        -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' {boot.METADATA}/latest/api/token) || token=
    {boot.CURL} \\
        -H "X-aws-ec2-metadata-token: $token" {boot.METADATA}/latest/meta-data/"$1"
)
"""

WIRE_NAMES = {
    "BlockDeviceMappings": "BlockDeviceMapping",
    "ElasticInferenceAccelerators": "ElasticInferenceAccelerator",
    "Groups": "SecurityGroupId",
    "Ipv4Prefixes": "Ipv4Prefix",
    "Ipv6Addresses": "Ipv6Address",
    "Ipv6Prefixes": "Ipv6Prefix",
    "LicenseSpecifications": "LicenseSpecification",
    "MetricCategoryIds": "MetricCategoryId",
    "NetworkInterfaces": "NetworkInterface",
    "SecondaryInterfaces": "SecondaryInterface",
    "SecurityGroupIds": "SecurityGroupId",
    "SecurityGroups": "SecurityGroup",
    "StandbyAvailabilityZones": "StandbyAvailabilityZone",
}
"""The query API's names for the parameters that the AWS CLI and SDKs name otherwise."""
_WIRE_NAMES_WITHIN = {
    "NetworkInterface": {"Ipv6Addresses": "Ipv6Addresses"},
    "SecondaryInterface": {"PrivateIpAddresses": "PrivateIpAddress"},
}


class Hardware(NamedTuple):
    """What a launch must know of its image and size. It is looked up only where a setting needs it."""

    root_device: str | None = None
    network_cards: int = 1
    efas: int = 0


def boot_script(request: LaunchRequest) -> str:
    return boot.compose(
        request,
        boot.name_in_batch(request, "metadata ami-launch-index"),
        helpers=_METADATA if request.count > 1 or request.offer.spot else "",
        notice="metadata spot/instance-action",
    )


def parameters(request: LaunchRequest, launch: Ec2Launch, hardware: Hardware) -> dict[str, Any]:
    # A batch shares its tags, so only a single VM can show its whole name in the console.
    label = request.names[0] if request.count == 1 else f"{request.cluster}-{request.token}"
    tags = [
        {"Key": key, "Value": value} for key, value in {"Name": label, **launch.tags, **request.tags}.items()
    ]
    user_data = boot.within(_USER_DATA_LIMIT, boot_script(request), may_compress=True)
    params: dict[str, Any] = {
        "ClientToken": f"{request.token}-{request.cluster}"[:64],
        "MinCount": request.least,
        "MaxCount": request.count,
        "InstanceType": request.offer.size,
        "ImageId": launch.image,
        "SubnetId": request.zone or None,
        "SecurityGroupId": launch.security_groups,
        "KeyName": launch.key_name,
        "UserData": b64encode(user_data).decode(),
        # With one hop, a container on a bridge would get no token for the instance's role.
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 2,
        },
        "TagSpecification": [
            {"ResourceType": kind, "Tag": tags} for kind in ("instance", "volume", "network-interface")
        ],
    }
    if template := launch.launch_template:
        params["LaunchTemplate"] = {**template_reference(template), "Version": launch.launch_template_version}
    if profile := launch.instance_profile:
        params["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    if launch.disk:
        volume = {"VolumeSize": whole_gib(launch.disk), "DeleteOnTermination": True}
        params["BlockDeviceMapping"] = [{"DeviceName": hardware.root_device, "Ebs": volume}]
    if request.offer.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        params["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    params = extra.merge(params | _capacity(launch, hardware), _in_wire_names(launch.extra))
    if not request.offer.spot:
        params.get("InstanceMarketOptions", {}).pop("SpotOptions", None)
    return _with_network_in_interfaces(params)


def template_reference(template: str) -> dict[str, str]:
    return {"LaunchTemplateId" if template.startswith("lt-") else "LaunchTemplateName": template}


def _capacity(launch: Ec2Launch, hardware: Hardware) -> dict[str, Any]:
    """Return the parameters for the placement group, EFA and the reservation."""
    params: dict[str, Any] = {}
    if launch.placement:
        params["Placement"] = {launch.placement.group_key: launch.placement.group}
    if hardware.efas:
        # With more cards than adapters the first card has none, as AWS ParallelCluster also infers.
        first_has_efa = hardware.efas >= hardware.network_cards
        kinds = ["efa" if first_has_efa else "interface", *["efa-only"] * (hardware.efas - first_has_efa)]
        params["NetworkInterface"] = [
            {"NetworkCardIndex": card, "DeviceIndex": 0, "InterfaceType": kind}
            for card, kind in enumerate(kinds)
        ]
    if name := launch.reservation:
        key = "CapacityReservationResourceGroupArn" if name.startswith("arn:") else "CapacityReservationId"
        params["CapacityReservationSpecification"] = {
            "CapacityReservationPreference": "capacity-reservations-only",
            "CapacityReservationTarget": {key: name},
        }
    if launch.capacity_block:
        params["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    return params


def _with_network_in_interfaces(params: dict[str, Any]) -> dict[str, Any]:
    """Move the subnet and the security groups into each interface, as EC2 demands if any is described."""
    interfaces = params.get("NetworkInterface")
    if isinstance(interfaces, list) and all(isinstance(each, dict) for each in interfaces):
        shared = {key: params.pop(key, None) for key in ("SubnetId", "SecurityGroupId")}
        params["NetworkInterface"] = [shared | each | {"DeleteOnTermination": True} for each in interfaces]
    return params


def _in_wire_names(value: Any, parent: str = "") -> Any:
    if isinstance(value, list):
        return [_in_wire_names(each, parent) for each in value]
    if not isinstance(value, Mapping):
        return value
    names = WIRE_NAMES | _WIRE_NAMES_WITHIN.get(parent, {})
    renamed = {names.get(key) or key: inner for key, inner in value.items()}
    return {key: _in_wire_names(inner, key) for key, inner in renamed.items()}
