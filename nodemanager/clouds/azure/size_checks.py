"""Finds, for `doctor`, the sizes that a pool cannot launch in some or all of its zones and markets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodemanager.clouds.azure import AzureLaunch
from nodemanager.clouds.azure.images import Image
from nodemanager.clouds.azure.skus import Sku
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import some_of

_DROP = "take those sizes out of the pool"


class _Obstacle(NamedTuple):
    words: str
    cure: str


def check(
    pool: str, launch: AzureLaunch, offers: Sequence[OfferKey], skus: Mapping[str, Sku], image: Image | None
) -> Iterator[Finding]:
    """Yield one finding for each obstacle, with the sizes that meet it. `image` is None if it is unknown."""
    sizes: dict[_Obstacle, set[str]] = defaultdict(set)
    can_launch = False
    for offer in offers:
        for zone in launch.zone_names():
            obstacle = next(_obstacles(skus.get(offer.size), zone, offer.spot, launch, image), None)
            if obstacle:
                sizes[obstacle].add(offer.size)
            else:
                can_launch = True
    subject, level = f"offers of pool {pool}", Level.WARNING if can_launch else Level.ERROR
    for obstacle, names in sizes.items():
        yield Finding(level, subject, f"{some_of(sorted(names))}: {obstacle.words}", obstacle.cure)
    if offers and not sizes:
        yield Finding(Level.OK, subject, "Azure offers each size in each zone and market")
    placement = launch.placement
    if placement and not placement.scale_set and not placement.availability_set:
        known = {offer.size for offer in offers} & skus.keys()
        if fast := sorted(name for name in known if skus[name].has("RdmaEnabled")):
            message = f"{some_of(fast)}: InfiniBand joins only the VMs of one scale set or availability set"
            cure = "set `launch.placement.scale_set` or `launch.placement.availability_set`"
            yield Finding(Level.WARNING, f"placement of pool {pool}", message, cure)


def _obstacles(
    sku: Sku | None, zone: str, spot: bool, launch: AzureLaunch, image: Image | None
) -> Iterator[_Obstacle]:
    if sku is None:
        yield _Obstacle("not sold to this subscription in the location", f"ask Azure for access, or {_DROP}")
        return
    if image:
        yield from _against_image(sku, image)
    security_type = launch.security_type or (image.security_type if image else None)
    if security_type == "TrustedLaunch" and sku.has("TrustedLaunchDisabled"):
        yield _Obstacle("no Trusted Launch", f"use an image of another security type, or {_DROP}")
    if security_type == "ConfidentialVM" and "ConfidentialComputingType" not in sku.capabilities:
        yield _Obstacle("not confidential VMs", f"use an image of another security type, or {_DROP}")
    if launch.accelerated_networking and not sku.has("AcceleratedNetworkingEnabled"):
        yield _Obstacle("no accelerated networking", f"remove `launch.accelerated_networking`, or {_DROP}")
    if (launch.disk_type or "").startswith("Premium") and not sku.has("PremiumIO"):
        yield _Obstacle("no premium disks", f"change `launch.disk_type`, or {_DROP}")
    if spot and not sku.has("LowPriorityCapable"):
        yield _Obstacle("not sold as spot", f"remove their `spot_price`, or {_DROP}")
    if zone and zone not in sku.zones:
        yield _Obstacle(f"not sold to this subscription in zone {zone}", f"change `launch.zones`, or {_DROP}")


def _against_image(sku: Sku, image: Image) -> Iterator[_Obstacle]:
    cure = f"change `launch.image`, or {_DROP}"
    if sku.capabilities.get("CpuArchitectureType", "x64").lower() != image.architecture.lower():
        yield _Obstacle(f"cannot run the image, which is for {image.architecture}", cure)
    if image.generation not in sku.capabilities.get("HyperVGenerations", image.generation):
        yield _Obstacle(f"cannot boot the image, which is of generation {image.generation}", cure)
    controllers = sku.capabilities.get("DiskControllerTypes", "SCSI").upper()
    if not any(controller in controllers for controller in image.disk_controllers):
        yield _Obstacle(f"need an image whose DiskControllerTypes include {controllers}", cure)
