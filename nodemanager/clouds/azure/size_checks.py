"""Finds, for `doctor`, the sizes that a pool cannot launch in some or all of its zones and markets."""

from collections.abc import Iterator, Mapping, Sequence

from nodemanager.clouds import checks
from nodemanager.clouds.azure import AzureLaunch
from nodemanager.clouds.azure.images import Image
from nodemanager.clouds.azure.skus import Sku
from nodemanager.clouds.checks import Obstacle
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import some_of


def check(
    pool: str, launch: AzureLaunch, offers: Sequence[OfferKey], skus: Mapping[str, Sku], image: Image | None
) -> Iterator[Finding]:
    """Check each size in each zone and market. `image` is None if it is unknown."""
    tried = (
        (offer.size, next(_obstacles(skus.get(offer.size), zone, offer.spot, launch, image), None))
        for offer in offers
        for zone in launch.zone_names()
    )
    if offers:
        yield checks.offers(pool, tried, "Azure offers each size in each zone and market")
    placement = launch.placement
    if placement and not placement.scale_set and not placement.availability_set:
        known = {offer.size for offer in offers} & skus.keys()
        if fast := sorted(name for name in known if skus[name].has("RdmaEnabled")):
            message = f"{some_of(fast)}: InfiniBand joins only the VMs of one scale set or availability set"
            cure = "set `launch.placement.scale_set` or `launch.placement.availability_set`"
            yield Finding(Level.WARNING, f"placement of pool {pool}", message, cure)


def _obstacles(
    sku: Sku | None, zone: str, spot: bool, launch: AzureLaunch, image: Image | None
) -> Iterator[Obstacle]:
    if sku is None:
        yield Obstacle(
            "not sold to this subscription in the location",
            "correct the size or `location`, or ask Azure for access",
        )
        return
    if image:
        yield from _against_image(sku, image)
    security_type = launch.security_type or (image.security_type if image else None)
    if security_type == "TrustedLaunch" and sku.has("TrustedLaunchDisabled"):
        yield Obstacle("no Trusted Launch", "use an image of another security type")
    if security_type == "ConfidentialVM" and "ConfidentialComputingType" not in sku.capabilities:
        yield Obstacle("not confidential VMs", "use an image of another security type")
    if launch.accelerated_networking and not sku.has("AcceleratedNetworkingEnabled"):
        yield Obstacle("no accelerated networking", "remove `launch.accelerated_networking`")
    if (launch.disk_type or "").startswith("Premium") and not sku.has("PremiumIO"):
        yield Obstacle("no premium disks", "change `launch.disk_type`")
    if spot and not sku.has("LowPriorityCapable"):
        yield Obstacle("not sold as spot", "remove their `spot_price`")
    if zone and zone not in sku.zones:
        yield Obstacle(f"not sold to this subscription in zone {zone}", "change `launch.zones`")


def _against_image(sku: Sku, image: Image) -> Iterator[Obstacle]:
    cure = "change `launch.image`"
    if sku.capabilities.get("CpuArchitectureType", "x64").lower() != image.architecture.lower():
        yield Obstacle(f"cannot run the image, which is for {image.architecture}", cure)
    if image.generation not in sku.capabilities.get("HyperVGenerations", image.generation):
        yield Obstacle(f"cannot boot the image, which is of generation {image.generation}", cure)
    controllers = sku.capabilities.get("DiskControllerTypes", "SCSI").upper()
    if not any(controller in controllers for controller in image.disk_controllers):
        yield Obstacle(f"need an image whose DiskControllerTypes include {controllers}", cure)
