"""The provider for Microsoft Azure, and its settings."""

from importlib.resources import files
from typing import Annotated

from pydantic import Field

from nodemanager.clouds.base import Provider
from nodemanager.clouds.fields import Address, PricedCloudSettings, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.names import matching
from nodemanager.settings.schema import LaunchSettings

ResourceId = Annotated[str, *matching(r"/subscriptions/\S+", "write the whole id, from /subscriptions/ on")]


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


class AzureLaunch(LaunchSettings):
    """A pool's `launch` section for Azure."""

    image: Annotated[
        str,
        *matching(
            r"/subscriptions/\S+|([^:/\s]+:){3}[^:/\s]+", "write an id, or publisher:offer:sku:version"
        ),
    ]
    """The id of an image or a gallery image, or `publisher:offer:sku:version`. The image needs cloud-init."""
    subnet: ResourceId
    """The subnet's id."""
    ssh_key: Annotated[
        str, *matching(r"(ssh|ecdsa)-\S+ .+", "write the public key itself: ssh-ed25519 AAAA...")
    ]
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

    def zone_names(self) -> tuple[str, ...]:
        return self.zones or ("",)


PROVIDER = Provider(
    AzureSettings,
    AzureLaunch,
    f"{__name__}.driver:Azure",
    files(__name__) / "example.yaml",
    bundled_catalog=f"{__name__}.bundled:catalog",
)
