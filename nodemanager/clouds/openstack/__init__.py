"""The provider for OpenStack, and its settings."""

from collections.abc import Sequence
from importlib.resources import files

from pydantic import Field, field_validator

from nodemanager.clouds.base import Provider
from nodemanager.clouds.extra import Extra, check
from nodemanager.clouds.fields import Address, Placement, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.schema import CloudSettings, LaunchSettings

HINTS = "os:scheduler_hints"
_PROTECTED = {
    **dict.fromkeys(("server.name", "server.description"), "the daemon names each server"),
    **dict.fromkeys(("server.tags", "server.metadata"), "use `launch.metadata`"),
    **dict.fromkeys(
        ("server.min_count", "server.max_count", "server.return_reservation_id"),
        "the daemon decides how many servers to create",
    ),
    **dict.fromkeys(
        ("server.imageRef", "server.block_device_mapping", "server.block_device_mapping_v2"),
        "use `launch.image`, `disk` and `disk_type`",
    ),
    "server.flavorRef": "use the pool's `sizes`",
    "server.availability_zone": "use `launch.zones`",
    "server.networks": "use `launch.networks`",
    "server.user_data": "use `boot.before_join`",
    "server.config_drive": "use `launch.config_drive`",
    f"{HINTS}.group": "use `launch.placement`",
    f"{HINTS}.reservation": "use `launch.reservation`",
}


class OpenStackSettings(CloudSettings):
    """A `clouds` entry for OpenStack."""

    profile: Text | None = None
    """An entry in `clouds.yaml`, in place of `OS_CLOUD` and the other `OS_` variables."""
    region: Text | None = None
    """The region, if the credentials name none and the cloud has several."""
    endpoint: Address | None = None
    """Another address for the compute API than the one in the catalog."""

    def place(self) -> str:
        return " ".join(part for part in ("openstack", self.profile, self.region) if part)

    def account_keys(self) -> tuple[str, ...]:
        return ("endpoint",)


class OpenStackPlacement(Placement):
    """A pool's `launch.placement` for OpenStack."""

    group: Text
    """The name or id of a server group, whose policy says where its servers go."""


class OpenStackLaunch(LaunchSettings):
    """A pool's `launch` section for OpenStack."""

    image: Text
    """The image's id. The image needs cloud-init."""
    networks: Texts = ()
    """Network ids. Without them the project's only network is used."""
    security_groups: Texts = ()
    """The names or ids of security groups."""
    zones: Texts = ()
    """Availability zones, in order of preference. If one has no capacity for a size, the next is tried."""
    key_name: Text | None = None
    """The name of the SSH key pair."""
    disk: Mebibytes | None = None
    """The size of a new volume to boot from, which is deleted with the VM."""
    disk_type: Text | None = None
    """The type of the boot volume."""
    config_drive: bool = False
    """Whether to pass the boot script on a config drive, for clouds without a metadata service."""
    metadata: Tags = Field(default={})
    """More metadata for each VM."""
    placement: OpenStackPlacement | None = None
    """The server group for the VMs. Its name alone is enough."""
    reservation: Text | None = None
    """The id of a host reservation in a Blazar lease. The VMs go only onto its hosts."""
    extra: Extra = Field(default={})
    """More fields for each request that creates servers, under `server` or `os:scheduler_hints`."""

    @field_validator("extra")
    @classmethod
    def _spares_our_fields(cls, extra: Extra) -> Extra:
        if stray := sorted(extra.keys() - {"server", HINTS}):
            raise ValueError(f"nova takes no `{stray[0]}` here; put it under `server` or `{HINTS}`")
        return check(extra, _PROTECTED)

    def zone_names(self) -> tuple[str, ...]:
        return self.zones or ("",)


def _no_spot(markets: Sequence[str]) -> None:
    if "spot" in markets:
        raise ValueError("OpenStack has no spot market; leave `markets` out")


PROVIDER = Provider(
    OpenStackSettings,
    OpenStackLaunch,
    f"{__name__}.driver:OpenStack",
    files(__name__) / "example.yaml",
    _no_spot,
)
