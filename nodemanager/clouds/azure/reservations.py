"""Counts the room in a capacity reservation group.

Azure does not refuse a VM for which a reservation has no room. It starts it outside, at the full price.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from nodemanager.clouds.azure.api import COMPUTE, AzureApi
from nodemanager.clouds.replies import parsing


def read(api: AzureApi, group: str) -> dict[tuple[str, str], Any]:
    """Return the group's reservations by `place`. A group has at most one for each size and zone."""
    with parsing("Azure's list of capacity reservations"):
        listed = api.items(f"{group}/capacityReservations", COMPUTE)
        return {place(found["sku"]["name"], _zone(found)): found for found in listed}


def place(size: str, zone: str) -> tuple[str, str]:
    return size.lower(), zone


def room(api: AzureApi, group: str, size: str, zone: str, machines: Iterable[Mapping[str, Any]]) -> int:
    """Return how many more VMs fit. Our `machines` count too, as a new one is not yet allocated."""
    reservation = read(api, group).get(place(size, zone))
    if reservation is None:
        return 0
    with parsing("Azure's view of a capacity reservation"):
        path = f"{group}/capacityReservations/{reservation['name']}"
        view = api.get(path, COMPUTE | {"$expand": "instanceView"})["properties"].get("instanceView", {})
        use = view.get("utilizationInfo", {})
        taken = {vm["id"].lower() for vm in use.get("virtualMachinesAllocated") or []}
        taken |= {vm["id"].lower() for vm in machines if _is_in(vm, group, place(size, zone))}
        return max(0, int(use.get("currentCapacity", reservation["sku"]["capacity"])) - len(taken))


def _is_in(machine: Mapping[str, Any], group: str, wanted: tuple[str, str]) -> bool:
    properties = machine["properties"]
    its_group = properties.get("capacityReservation", {}).get("capacityReservationGroup", {}).get("id", "")
    if its_group.lower() != group.lower():
        return False
    return place(properties["hardwareProfile"]["vmSize"], _zone(machine)) == wanted


def _zone(resource: Mapping[str, Any]) -> str:
    return str((resource.get("zones") or [""])[0])
