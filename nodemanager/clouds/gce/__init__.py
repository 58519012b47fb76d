"""The provider for Google Compute Engine, and its settings."""

from importlib.resources import files
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from nodemanager.clouds.base import Provider
from nodemanager.clouds.fields import Address, PricedCloudSettings, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.names import matching
from nodemanager.settings.schema import LaunchSettings


class GceSettings(PricedCloudSettings):
    """A `clouds` entry for Compute Engine."""

    project: Annotated[str, *matching(r"[a-z0-9][a-z0-9.:-]*", "write the project's id, not its name")]
    """The project's id."""
    region: Annotated[
        str, *matching(r"[a-z]+-[a-z]+[0-9]+", "write a region such as us-central1, not a zone")
    ]
    """The region, such as `us-central1`. Every pool's zones must be in it."""
    endpoint: Address = "https://compute.googleapis.com"
    """Another address for the API, such as a private endpoint."""

    def place(self) -> str:
        return f"gce {self.project} {self.region}"

    def account_keys(self) -> tuple[str, ...]:
        return ("endpoint",)


class GceLaunch(LaunchSettings):
    """A pool's `launch` section for Compute Engine."""

    zones: Annotated[Texts, Field(min_length=1)]
    """Zones, in order of preference. If one has no capacity for a size, the next is tried."""
    image: Text | None = None
    """An image's name in the project, `family/NAME`, or a path such as `projects/P/global/images/NAME`."""
    instance_template: Text | None = None
    """The name or path of an instance template, for settings that have no key here. Its metadata is
    replaced."""
    subnetwork: Text | None = None
    """The subnetwork's name in the region, or its path. Without it or a template, the default network is
    used."""
    public_ip: bool = False
    """Whether each VM gets an external address."""
    network_tags: Texts = ()
    """The tags that firewall rules select by."""
    service_account: Text | None = None
    """The email address of the VMs' service account."""
    disk: Mebibytes | None = None
    """The size of the boot disk, if not the image's own. Needs `image`."""
    disk_type: Text | None = None
    """The type of the boot disk, such as `pd-balanced`. Needs `image`."""
    local_ssds: NonNegativeInt = 0
    """How many local SSDs to attach. Needs `image`."""
    accelerator: Text | None = None
    """The type of GPU to attach where the machine type has none, such as `nvidia-tesla-t4`. The size's `gpus`
    says how many."""
    labels: Tags = Field(default={})
    """More labels for each VM and its boot disk."""

    @model_validator(mode="after")
    def _has_an_image(self) -> Self:
        if not self.image and not self.instance_template:
            raise ValueError("set `image`, or set `instance_template`")
        if not self.image and (self.disk or self.disk_type or self.local_ssds):
            raise ValueError("the keys for disks need `image`; or set the disks in the template")
        return self

    def zone_names(self) -> tuple[str, ...]:
        return self.zones


PROVIDER = Provider(
    GceSettings,
    GceLaunch,
    f"{__name__}.driver:Gce",
    files(__name__) / "example.yaml",
    bundled_catalog=f"{__name__}.bundled:catalog",
)
