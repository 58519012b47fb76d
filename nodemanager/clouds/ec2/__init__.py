"""The provider for Amazon EC2, and its settings."""

import re
from importlib.resources import files
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from nodemanager.clouds.base import Provider
from nodemanager.clouds.extra import Extra, check
from nodemanager.clouds.fields import Address, Placement, PricedCloudSettings, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.names import matching
from nodemanager.settings.schema import LaunchSettings

Reservation = Annotated[
    str, *matching(r"cr-[0-9a-f]+|arn:.+:group/.+", "write an id such as cr-0123abcd, or a group's ARN")
]


class Ec2Settings(PricedCloudSettings):
    """A `clouds` entry for EC2."""

    region: str
    """The AWS region, such as `us-east-1`."""
    profile: Text | None = None
    """A profile in the shared AWS files, in place of the default credentials."""
    endpoint: Address | None = None
    """Another address for the API, such as a VPC endpoint."""

    @field_validator("region")
    @classmethod
    def _is_a_region(cls, region: str) -> str:
        if not re.fullmatch(r"[a-z0-9-]+", region) or re.search(r"-\d[a-z]$", region):
            raise ValueError("write a region such as us-east-1, in lower case and with no zone letter")
        return region

    def price_currency(self) -> str:
        return "CNY" if self.region.startswith("cn-") else "USD"

    def place(self) -> str:
        return f"ec2 {self.region}"

    def account_keys(self) -> tuple[str, ...]:
        return ("profile", "endpoint")


class Ec2Placement(Placement):
    """A pool's `launch.placement` for EC2."""

    group: Text
    """The name or id of a placement group. The strategy `cluster` puts VMs close together, in one zone."""
    efa: bool = True
    """Whether a size that has Elastic Fabric Adapters gets them all."""

    @property
    def group_key(self) -> str:
        return "GroupId" if re.fullmatch(r"pg-[0-9a-f]{17}", self.group) else "GroupName"


_OWN = "the daemon sets it for each launch"
_PROTECTED = {
    **dict.fromkeys(("Action", "Version", "DryRun", "ClientToken", "MinCount", "MaxCount"), _OWN),
    **dict.fromkeys(("TagSpecification", "TagSpecifications"), "use `launch.tags`"),
    "InstanceType": "list it among the pool's sizes",
    "ImageId": "use `launch.image`",
    "SubnetId": "use `launch.subnets`",
    "UserData": "use `boot.before_join`",
    "InstanceMarketOptions.MarketType": "use `markets` or `launch.capacity_block`",
    "InstanceMarketOptions.SpotOptions.SpotInstanceType": "a persistent request would start VMs of its own",
    "InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior": "a reclaimed VM must be terminated",
    "MetadataOptions.HttpEndpoint": "the boot script needs the metadata service",
    "DisableApiTermination": "the daemon must be able to terminate its VMs",
}


class Ec2Launch(LaunchSettings):
    """A pool's `launch` section for EC2."""

    image: Text | None = None
    """The AMI's id. It may be left out if the launch template names one."""
    launch_template: Text | None = None
    """The id or name of a launch template, for settings that have no key here. Its user data is replaced."""
    launch_template_version: Text = "$Default"
    """The launch template's version: a number, `$Latest` or `$Default`."""
    subnets: Texts = ()
    """Subnet ids, in order of preference. If one has no capacity for a size, the next is tried."""
    security_groups: Texts = ()
    """Security group ids."""
    instance_profile: Text | None = None
    """The name or ARN of the VMs' instance profile."""
    key_name: Text | None = None
    """The name of the SSH key pair."""
    disk: Mebibytes | None = None
    """The size of the root volume, if not the image's own. Needs `image`."""
    tags: Tags = Field(default={})
    """More tags for each instance, volume and network interface."""
    placement: Ec2Placement | None = None
    """The placement group, for jobs of several nodes. A name alone also turns on EFA."""
    reservation: Reservation | None = None
    """The id of a Capacity Reservation, or the ARN of a group of them. The pool launches only into it, and is
    filled before other pools."""
    capacity_block: bool = False
    """Whether `reservation` is a Capacity Block."""
    extra: Extra = Field(default={})
    """More parameters of RunInstances, named as in the AWS CLI's JSON, such as `CpuOptions`."""

    @field_validator("extra")
    @classmethod
    def _spares_our_own(cls, written: Extra) -> Extra:
        return check(written, _PROTECTED)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.capacity_block and not self.reservation:
            raise ValueError("`capacity_block` needs the block's id in `reservation`")
        if self.disk and any(key.startswith("BlockDeviceMapping") for key in self.extra):
            raise ValueError(
                "`extra.BlockDeviceMappings` would replace `disk`; list the root volume there instead"
            )
        return self

    @model_validator(mode="after")
    def _has_an_image(self) -> Self:
        if not self.image and not self.launch_template:
            raise ValueError("set `image` to an AMI's id, or set `launch_template`")
        if self.disk and not self.image:
            raise ValueError("`disk` needs `image`; or set the disk in the launch template")
        return self

    def zone_names(self) -> tuple[str, ...]:
        return self.subnets or ("",)


PROVIDER = Provider(
    Ec2Settings,
    Ec2Launch,
    f"{__name__}.driver:Ec2",
    files(__name__) / "example.yaml",
    bundled_catalog=f"{__name__}.bundled:catalog",
)
