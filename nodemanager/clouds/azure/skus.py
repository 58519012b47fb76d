"""Reads the VM sizes that a subscription may buy in a location, with their zones and capabilities."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nodemanager.clouds.azure import AzureSettings
from nodemanager.clouds.azure.api import AzureApi
from nodemanager.clouds.replies import parsing


class Sku(NamedTuple):
    """One VM size."""

    name: str
    family: str
    """The name of the quota that the size counts against."""
    zones: frozenset[str]
    """The zones in which this subscription may buy it."""
    capabilities: Mapping[str, str]

    def has(self, capability: str) -> bool:
        return self.capabilities.get(capability, "").lower() == "true"


def read(api: AzureApi, settings: AzureSettings) -> dict[str, Sku]:
    path = f"/subscriptions/{settings.subscription}/providers/Microsoft.Compute/skus"
    params = {"api-version": "2021-07-01", "$filter": f"location eq '{settings.location}'"}
    with parsing("Azure's list of sizes"):
        return {found["name"]: _sku(found) for found in api.items(path, params) if _is_on_sale(found)}


def _is_on_sale(found: Mapping[str, Any]) -> bool:
    barred = any(restriction["type"] == "Location" for restriction in found.get("restrictions", []))
    return found["resourceType"] == "virtualMachines" and not barred


def _sku(found: Mapping[str, Any]) -> Sku:
    zones = {zone for place in found.get("locationInfo", []) for zone in place.get("zones") or []}
    for restriction in found.get("restrictions", []):
        zones -= set(restriction.get("restrictionInfo", {}).get("zones") or [])
    capabilities = {capability["name"]: capability["value"] for capability in found["capabilities"]}
    return Sku(found["name"], found.get("family", ""), frozenset(zones), capabilities)
