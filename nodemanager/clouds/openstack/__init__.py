"""OpenStack."""

from collections.abc import Sequence
from importlib.resources import files

from pydantic import Field

from nodemanager.clouds.base import Provider
from nodemanager.clouds.fields import Address, Tags, Text, Texts
from nodemanager.files.units import Mebibytes
from nodemanager.settings.schema import CloudSettings, LaunchSettings


class OpenStackSettings(CloudSettings):
    profile: Text | None = None
    """An entry in `clouds.yaml`, in place of `OS_CLOUD` and the other `OS_` variables."""
    region: Text | None = None
    """The region, if the credentials name none and the cloud has several."""
    endpoint: Address | None = None
    """Another address for the compute API than the one in the catalog."""

    def place(self) -> str:
        return " ".join(part for part in ("openstack", self.profile, self.region) if part)


class OpenStackLaunch(LaunchSettings):
    image: Text
    """The image's id. It needs cloud-init."""
    networks: Texts = ()
    """Network ids. Without them the project's only network is used."""
    security_groups: Texts = ()
    """Their names or ids."""
    zones: Texts = ()
    """Availability zones, in order of preference. Each sells out by itself."""
    key_name: Text | None = None
    """The SSH key pair."""
    disk: Mebibytes | None = None
    """Boot from a new volume of this size, which is deleted with the VM."""
    disk_type: Text | None = None
    """That volume's type."""
    config_drive: bool = False
    """Hand over the boot script on a drive, where there is no metadata service."""
    metadata: Tags = Field(default={})
    """More metadata for each VM."""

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
