"""The provider for Microsoft Azure, and its settings."""

import re
from importlib.resources import files
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from nodemanager.clouds.base import Provider
from nodemanager.clouds.extra import Extra, check, merge
from nodemanager.clouds.fields import Address, Placement, PricedCloudSettings, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.names import matching
from nodemanager.settings.schema import LaunchSettings

ResourceId = Annotated[str, *matching(r"/subscriptions/\S+", "write the whole id, from /subscriptions/ on")]
NameOrId = Annotated[str, *matching(r"[\w.-]+|/subscriptions/\S+", "write a name, or a whole id")]

_PROTECTED = {
    "name": "the daemon names each VM",
    "location": "set the cloud's `location`",
    "zones": "use `launch.zones`",
    "placement": "use `launch.zones`",
    "tags": "use `launch.tags`",
    "properties.hardwareProfile.vmSize": "use the pool's `sizes`",
    "properties.flexProfile": "use the pool's `sizes`",
    "properties.priority": "use the pool's `markets`",
    "properties.evictionPolicy": "an evicted VM must be deleted",
    "properties.capacityReservation.capacityReservationGroup": "use `launch.reservation`",
    "properties.osProfile.computerName": "the daemon names each VM",
    "properties.osProfile.customData": "use `boot.before_join`",
    "properties.networkProfile": "use `launch.subnet`, `security_group` and `accelerated_networking`",
    "properties.storageProfile.imageReference": "use `launch.image`",
    "properties.storageProfile.osDisk.name": "each VM needs a disk of its own",
    "properties.storageProfile.osDisk.createOption": "each VM needs a disk of its own",
    "properties.storageProfile.osDisk.deleteOption": "the disk must be deleted with its VM",
    "properties.storageProfile.dataDisks": "give each disk `deleteOption: Delete` and no `name`",
}


class AzureSettings(PricedCloudSettings):
    """A `clouds` entry for Azure."""

    subscription: Annotated[str, *matching(r"[0-9a-fA-F-]{36}", "write the subscription's id, not its name")]
    """The subscription's id."""
    resource_group: Annotated[str, *matching(r"[\w().-]+", "write the group's name, not its id")]
    """The resource group for the VMs. Give them one of their own."""
    location: Annotated[str, *matching(r"[a-z0-9]+", "write a location such as eastus, in lower case")]
    """The Azure region, such as `eastus`."""
    endpoint: Address = "https://management.azure.com"
    """Another address for Resource Manager, as in a national cloud."""

    def place(self) -> str:
        return f"azure {self.subscription} {self.resource_group} {self.location}".lower()

    def account_keys(self) -> tuple[str, ...]:
        return ("endpoint",)

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.resource_group}"

    def in_location(self, path: str) -> str:
        """Return the full path of something that Microsoft.Compute keeps for each location."""
        compute = f"/subscriptions/{self.subscription}/providers/Microsoft.Compute"
        return f"{compute}/locations/{self.location}/{path}"


class AzurePlacement(Placement):
    """A pool's `launch.placement` for Azure. A name stands for a resource in the VMs' resource group."""

    group: NameOrId = ""
    """The name or id of a proximity placement group."""
    scale_set: NameOrId | None = None
    """The name or id of a scale set in Flexible mode. InfiniBand needs this or `availability_set`."""
    availability_set: NameOrId | None = None
    """The name or id of an availability set. It cannot be combined with `zones`."""
    accelerated_networking: bool = True
    """Whether to turn on accelerated networking for each size that has it."""

    @model_validator(mode="after")
    def _names_a_place(self) -> Self:
        if self.scale_set and self.availability_set:
            raise ValueError("a VM cannot be in both; keep `scale_set` or `availability_set`")
        if not (self.group or self.scale_set or self.availability_set):
            raise ValueError("name a `group`, a `scale_set` or an `availability_set`")
        return self


class AzureLaunch(LaunchSettings):
    """A pool's `launch` section for Azure."""

    image: Annotated[
        str,
        *matching(
            r"/subscriptions/\S+|/([Cc]ommunity|[Ss]hared)Galleries/[^/\s]+/[Ii]mages/\S+|([^:/\s]+:){3}[^:/\s]+",
            "write an id, or publisher:offer:sku:version",
        ),
    ]
    """The id of an image, or of an image in your own, a shared or a community gallery; or
    `publisher:offer:sku:version`. The image needs cloud-init."""
    subnet: ResourceId
    """The subnet's id."""
    ssh_key: str
    """The administrator's public SSH key. Azure starts no Linux VM without one."""
    admin_user: Text = "azureuser"
    """The administrator's user name."""
    zones: Texts = ()
    """Availability zones, such as `[1, 2]`, in order of preference. If one has no capacity for a size, the
    next is tried."""
    security_group: ResourceId | None = None
    """The id of a network security group, if the subnet's is not enough."""
    identity: ResourceId | None = None
    """The id of a managed identity for the VMs."""
    accelerated_networking: bool = False
    """Whether the VMs use accelerated networking. Every size of the pool must support it."""
    disk: Mebibytes | None = None
    """The size of the OS disk, if not the image's own."""
    disk_type: Text | None = None
    """The type of the OS disk, such as `Premium_LRS`."""
    tags: Tags = Field(default={})
    """More tags for each VM and network interface."""
    security_type: Literal["Standard", "TrustedLaunch", "ConfidentialVM"] | None = None
    """The VMs' security type, if not the one that a gallery image demands."""
    secure_boot: bool = False
    """Whether Trusted Launch and confidential VMs use secure boot, which blocks unsigned GPU drivers."""
    placement: AzurePlacement | None = None
    """Where to put the VMs so that they are close together. A name alone is a proximity placement group's."""
    reservation: NameOrId | None = None
    """The name or id of a capacity reservation group. The pool launches only as many VMs as fit in it."""
    extra: Extra = Field(default={})
    """More fields for each request that creates a VM, under Azure's own names."""

    @field_validator("extra")
    @classmethod
    def _spares_our_fields(cls, extra: Extra) -> Extra:
        if _adds_disks_that_end_with_the_vm(extra):
            check(merge(extra, {"properties": {"storageProfile": {"dataDisks": None}}}), _PROTECTED)
            return extra
        return check(extra, _PROTECTED)

    @model_validator(mode="after")
    def _has_a_public_key(self) -> Self:
        # The error for a single field would quote its value, which may be the private key.
        if not re.fullmatch(r"(ssh|ecdsa)-\S+ .+", self.ssh_key.strip()):
            raise ValueError("write the public key itself as `ssh_key`, on one line: ssh-ed25519 AAAA...")
        return self

    @model_validator(mode="after")
    def _can_be_combined(self) -> Self:
        if self.secure_boot and self.security_type == "Standard":
            raise ValueError("`secure_boot` needs a `security_type` of TrustedLaunch or ConfidentialVM")
        if self.placement and self.placement.availability_set and self.zones:
            raise ValueError("an availability set has no zones; remove `zones`, or use `placement.scale_set`")
        if self.reservation and self.placement and (self.placement.group or self.placement.availability_set):
            raise ValueError("with a `reservation`, Azure allows no `placement` but a `scale_set`")
        return self

    def linked(self, cloud: AzureSettings) -> dict[str, str]:
        """Return the id of each resource that a launch names besides the image, by its key."""
        ids = {"subnet": self.subnet, "security_group": self.security_group, "identity": self.identity}
        named = [("reservation", "capacityReservationGroups", self.reservation)]
        if self.placement:
            named += [
                ("placement.group", "proximityPlacementGroups", self.placement.group),
                ("placement.scale_set", "virtualMachineScaleSets", self.placement.scale_set),
                ("placement.availability_set", "availabilitySets", self.placement.availability_set),
            ]
        for key, kind, name in named:
            is_bare = name and not name.startswith("/")
            ids[key] = f"{cloud.group_id}/providers/Microsoft.Compute/{kind}/{name}" if is_bare else name
        return {key: id for key, id in ids.items() if id}

    def zone_names(self) -> tuple[str, ...]:
        return self.zones or ("",)


def _adds_disks_that_end_with_the_vm(extra: Extra) -> bool:
    match extra:
        case {"properties": {"storageProfile": {"dataDisks": list(disks)}}}:
            return all(
                isinstance(disk, dict) and disk.get("deleteOption") == "Delete" and "name" not in disk
                for disk in disks
            )
    return False


PROVIDER = Provider(
    AzureSettings,
    AzureLaunch,
    f"{__name__}.driver:Azure",
    files(__name__) / "example.yaml",
    bundled_catalog=f"{__name__}.bundled:catalog",
)
