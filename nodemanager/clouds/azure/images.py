"""Names an image in a launch, and reads what it demands of a VM."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from nodemanager.clouds.azure import AzureSettings
from nodemanager.clouds.azure.api import COMPUTE, GALLERY, AzureApi
from nodemanager.clouds.replies import parsing
from nodemanager.model.errors import Denied

_VERSION = re.compile(r"/versions/([^/]+)$", re.IGNORECASE)
_SECURITY_TYPES = {"trustedlaunch": "TrustedLaunch", "confidentialvm": "ConfidentialVM"}
_GALLERIES = {"communitygalleries": "communityGalleries", "sharedgalleries": "sharedGalleries"}


class Image(NamedTuple):
    """What Azure says about an image."""

    architecture: str
    generation: str
    security: str
    """Its `SecurityType` feature, such as `TrustedLaunch` or `TrustedLaunchSupported`, or empty."""
    disk_controllers: frozenset[str]
    specialized: bool
    needs_plan: bool
    has_data_disks: bool

    @property
    def security_type(self) -> str | None:
        """The security type that a VM must declare in order to boot the image, if there is one."""
        return _SECURITY_TYPES.get(self.security.lower())


def reference(image: str) -> dict[str, str]:
    """Return the `imageReference` for a pool's `launch.image`."""
    if not image.startswith("/"):
        return dict(zip(("publisher", "offer", "sku", "version"), image.split(":"), strict=True))
    fields = {"communitygalleries": "communityGalleryImageId", "sharedgalleries": "sharedGalleryImageId"}
    return {fields.get(image.split("/")[1].lower(), "id"): image}


def in_gallery(image: str) -> bool:
    return "galleries/" in image.lower()


def read(api: AzureApi, settings: AzureSettings, image: str) -> Image:
    with parsing("Azure's description of the image"):
        if not image.startswith("/"):
            return _image(_from_marketplace(api, settings, image))
        if not in_gallery(image):
            return _image(api.get(image, COMPUTE)["properties"])
        definition = _VERSION.sub("", image)
        _, kind, gallery, *_, name = definition.split("/")
        if kind.lower() in _GALLERIES:
            definition = f"{settings.in_location(_GALLERIES[kind.lower()])}/{gallery}/images/{name}"
        return _image(api.get(definition, GALLERY)["properties"])


def read_with_version(api: AzureApi, settings: AzureSettings, image: str) -> Image:
    """Like `read`, but also require a version that is named in our own gallery to be in the location."""
    found, version = read(api, settings, image), _VERSION.search(image)
    if "id" not in reference(image) or not version or version[1].lower() == "latest":
        return found
    with parsing("Azure's description of the image's version"):
        properties = api.get(image, GALLERY)["properties"]
        regions = properties.get("publishingProfile", {}).get("targetRegions", [])
        if regions and settings.location not in [
            region["name"].replace(" ", "").lower() for region in regions
        ]:
            raise Denied(f"version {version[1]} is not replicated to {settings.location}")
        return found._replace(has_data_disks=bool(properties.get("storageProfile", {}).get("dataDiskImages")))


def _from_marketplace(api: AzureApi, settings: AzureSettings, image: str) -> Any:
    publisher, offer, sku, wanted = image.split(":")
    path = settings.in_location(f"publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}")
    listed = api.call("GET", f"{path}/versions", COMPUTE).json()
    versions = [version["name"] for version in listed if wanted in ("latest", version["name"])]
    if not versions:
        raise Denied(f"there is no image {image} in {settings.location}")
    newest = max(versions, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    return api.get(f"{path}/versions/{newest}", COMPUTE)["properties"]


def _image(properties: Mapping[str, Any]) -> Image:
    features = {feature["name"].lower(): feature["value"] for feature in properties.get("features") or []}
    storage = properties.get("storageProfile", {})
    return Image(
        architecture=properties.get("architecture") or "x64",
        generation=properties.get("hyperVGeneration") or "V1",
        security=features.get("securitytype", ""),
        disk_controllers=frozenset(re.findall(r"\w+", features.get("diskcontrollertypes", "SCSI").upper())),
        specialized=storage.get("osDisk", properties).get("osState") == "Specialized",
        needs_plan=bool(properties.get("plan") or properties.get("purchasePlan")),
        has_data_disks=bool(storage.get("dataDisks") or properties.get("dataDiskImages")),
    )
