"""The actions that the daemon needs, and Azure's answer to which of them its identity has."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from nodemanager.clouds.azure import AzureLaunch, AzureSettings, images
from nodemanager.clouds.azure.api import AzureApi
from nodemanager.clouds.replies import parsing

ON_GROUP = (
    "Microsoft.Compute/virtualMachines/read",
    "Microsoft.Compute/virtualMachines/write",
    "Microsoft.Compute/virtualMachines/delete",
    "Microsoft.Compute/virtualMachines/retrieveBootDiagnosticsData/action",
    "Microsoft.Compute/disks/write",
    "Microsoft.Compute/disks/delete",
    "Microsoft.Network/networkInterfaces/read",
    "Microsoft.Network/networkInterfaces/write",
    "Microsoft.Network/networkInterfaces/delete",
    "Microsoft.Network/networkInterfaces/join/action",
)
_TO_USE = {
    "subnet": "Microsoft.Network/virtualNetworks/subnets/join/action",
    "security_group": "Microsoft.Network/networkSecurityGroups/join/action",
    "identity": "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
    "placement.group": "Microsoft.Compute/proximityPlacementGroups/write",
    "placement.availability_set": "Microsoft.Compute/availabilitySets/write",
    "placement.scale_set": "Microsoft.Compute/virtualMachineScaleSets/write",
    "reservation": "Microsoft.Compute/capacityReservationGroups/deploy/action",
}


def on_linked(settings: AzureSettings, launch: AzureLaunch) -> Iterator[tuple[str, str]]:
    """Yield each resource that a launch names, and the action that Azure then demands on it."""
    for key, resource in launch.linked(settings).items():
        yield resource, _TO_USE[key]
    if "id" in images.reference(launch.image) and images.in_gallery(launch.image):
        definition = "/".join(launch.image.split("/")[:11])
        yield definition, "Microsoft.Compute/galleries/images/versions/read"


def missing(api: AzureApi, scope: str, actions: Iterable[str]) -> list[str]:
    """Return the actions that no role gives the daemon at this scope. Deny assignments are not seen."""
    path = f"{scope}/providers/Microsoft.Authorization/permissions"
    with parsing("Azure's list of permissions"):
        roles = [
            (role["actions"], role.get("notActions") or [])
            for role in api.items(path, {"api-version": "2022-04-01"})
        ]
        return [
            action
            for action in actions
            if not any(_covers(given, action) and not _covers(taken, action) for given, taken in roles)
        ]


def _covers(patterns: Iterable[str], action: str) -> bool:
    return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)
