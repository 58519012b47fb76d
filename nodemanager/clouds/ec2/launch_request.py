"""Builds the boot script and the parameters for EC2's RunInstances."""

from base64 import b64encode
from typing import Any

from nodemanager.clouds import boot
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


def boot_script(request: LaunchRequest) -> str:
    return boot.compose(
        request,
        boot.name_in_batch(request, "metadata ami-launch-index"),
        helpers=_METADATA if request.count > 1 or request.offer.spot else "",
        notice="metadata spot/instance-action",
    )


def parameters(request: LaunchRequest, launch: Ec2Launch, root_device: str | None) -> dict[str, Any]:
    # A batch shares its tags, so only a single VM can show its whole name in the console.
    label = request.names[0] if request.count == 1 else f"{request.cluster}-{request.token}"
    tags = [
        {"Key": key, "Value": value} for key, value in {"Name": label, **launch.tags, **request.tags}.items()
    ]
    user_data = boot.within(_USER_DATA_LIMIT, boot_script(request), may_compress=True)
    params: dict[str, Any] = {
        "ClientToken": f"{request.token}-{request.cluster}"[:64],
        "MinCount": request.count,
        "MaxCount": request.count,
        "InstanceType": request.offer.size,
        "ImageId": launch.image,
        "SubnetId": request.zone or None,
        "SecurityGroupId": launch.security_groups,
        "KeyName": launch.key_name,
        "UserData": b64encode(user_data).decode(),
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required"},
        "TagSpecification": [
            {"ResourceType": kind, "Tag": tags} for kind in ("instance", "volume", "network-interface")
        ],
    }
    if template := launch.launch_template:
        key = "LaunchTemplateId" if template.startswith("lt-") else "LaunchTemplateName"
        params["LaunchTemplate"] = {key: template, "Version": launch.launch_template_version}
    if profile := launch.instance_profile:
        params["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    if launch.disk:
        volume = {"VolumeSize": whole_gib(launch.disk), "DeleteOnTermination": True}
        params["BlockDeviceMapping"] = [{"DeviceName": root_device, "Ebs": volume}]
    if request.offer.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        params["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    return params
