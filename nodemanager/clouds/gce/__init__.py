"""The provider for Google Compute Engine, and its settings."""

import re
from importlib.resources import files
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from nodemanager.clouds.base import Provider
from nodemanager.clouds.extra import Extra, check
from nodemanager.clouds.fields import Address, Placement, PricedCloudSettings, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.names import matching
from nodemanager.settings.schema import LaunchSettings

_PROTECTED = {
    "instanceProperties": "write its fields directly under `extra`",
    "machineType": "list machine types under the pool's `sizes`",
    "guestAccelerators": "use `launch.accelerator`",
    "labels": "use `launch.labels`",
    "metadata": "put metadata in `launch.instance_template`, or in the project's",
    "disks": "use `launch.disk` and `local_ssds`, or put disks in `launch.instance_template`",
    "scheduling.preemptible": "use the pool's `markets`",
    "scheduling.provisioningModel": "use the pool's `markets`, or `launch.reservation_bound`",
    "reservationAffinity.values": "use `launch.reservation`",
}


def _check_extra(extra: Extra, protected: dict[str, str]) -> Extra:
    """Protect each field under both of the spellings that Google's APIs take."""
    underscored = {re.sub("([A-Z])", r"_\1", path).lower(): advice for path, advice in protected.items()}
    return check(extra, protected | underscored)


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


class GcePlacement(Placement):
    """A pool's `launch.placement` for Compute Engine."""

    group: Annotated[Text, *matching(r"[a-z][a-z0-9-]*", "write the policy's name, not its path")]
    """The name of a compact placement policy in the region."""
    fast_network: bool = True
    """Whether VMs get gVNIC, and Tier_1 networking if their machine type has it. Google bills Tier_1 on top
    of the VM's price."""
    rdma_subnetworks: Texts = ()
    """Subnetworks of an RDMA network, by name or path. Each VM gets one more interface in each."""


class GceLaunch(LaunchSettings):
    """A pool's `launch` section for Compute Engine."""

    zones: Annotated[Texts, Field(min_length=1)]
    """Zones, in order of preference. If one has no capacity for a size, the next is tried."""
    image: Text | None = None
    """An image's name in the project, `family/NAME`, or a path such as `projects/P/global/images/NAME`."""
    instance_template: Text | None = None
    """The name or path of an instance template, for settings that have no key here. Its startup script is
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
    placement: GcePlacement | None = None
    """A compact placement policy that puts the VMs close together, by its name or as `{group: NAME, ...}`."""
    reservation: Text | None = None
    """The reservation that the VMs must go into: its name, or `projects/P/reservations/NAME` if another
    project shares it."""
    reservation_bound: bool = False
    """Whether the reservation needs the provisioning model `RESERVATION_BOUND`, as dense and calendar ones
    do."""
    extra: Extra = Field(default={})
    """More fields for the `instanceProperties` of each launch, under Google's names."""

    @field_validator("extra")
    @classmethod
    def _extra_leaves_ours(cls, extra: Extra) -> Extra:
        return _check_extra(extra, _PROTECTED)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.reservation_bound and not self.reservation:
            raise ValueError("`reservation_bound` needs `reservation`")
        if self.reservation:
            fields = ("reservationAffinity", "scheduling.nodeAffinities")
            _check_extra(self.extra, dict.fromkeys(fields, "take it out of `extra`, or drop `reservation`"))
        if self.placement:
            _check_extra(self.extra, {"resourcePolicies": "take it out of `extra`, or drop `placement`"})
        return self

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
