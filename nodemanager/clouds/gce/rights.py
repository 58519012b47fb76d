"""Checks, for `doctor`, the permissions that the daemon will need."""

from collections.abc import Iterator, Sequence

from nodemanager.clouds.gce import GceLaunch, GceSettings, paths
from nodemanager.clouds.gce.api import GceApi, PermissionsApi
from nodemanager.model.errors import CloudError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.vms import node_name

_ROLE_CURE = "bring the daemon's role up to config/gce-role.yaml, with `gcloud iam roles update`"
_ESSENTIAL = (
    "compute.disks.create",
    "compute.instances.create",
    "compute.instances.delete",
    "compute.instances.list",
    "compute.instances.setLabels",
    "compute.instances.setMetadata",
    "compute.zoneOperations.get",
)
_USEFUL = (
    "compute.instances.getSerialPortOutput",
    "compute.machineTypes.list",
    "compute.projects.get",
    "compute.regions.get",
    "compute.zoneOperations.list",
)
"""Without these VMs still come and go, but reasons, consoles or checks are missing."""


def needed(settings: GceSettings, launches: Sequence[GceLaunch]) -> dict[str, Level]:
    """Return the permissions that these pools need in the project, and how serious the lack of each is."""
    levels = dict.fromkeys(_USEFUL, Level.WARNING) | dict.fromkeys(_ESSENTIAL, Level.ERROR)
    home = f"projects/{settings.project}/"
    for launch in launches:
        essential = {
            "compute.disks.setLabels": launch.image,
            "compute.instances.setServiceAccount": launch.service_account,
            "compute.instances.setTags": launch.network_tags,
            "compute.resourcePolicies.use": launch.placement,
        }
        levels |= {name: Level.ERROR for name, wanted in essential.items() if wanted}
        # These may be granted on the one resource, which a test of the project does not show.
        image, template = launch.image, launch.instance_template
        own_subnetwork = paths.subnetwork(settings, launch.subnetwork or "default").startswith(home)
        on_resources = {
            "compute.images.useReadOnly": image and paths.image(settings, image).startswith(home),
            "compute.instanceTemplates.useReadOnly": template
            and paths.template(settings, template).startswith(home),
            "compute.subnetworks.use": own_subnetwork,
            "compute.subnetworks.useExternalIp": own_subnetwork and launch.public_ip,
        }
        levels |= {name: Level.WARNING for name, wanted in on_resources.items() if wanted}
    return levels


def check(
    api: GceApi, settings: GceSettings, cluster: str, launches: Sequence[GceLaunch]
) -> Iterator[Finding]:
    yield _in_project(settings, needed(settings, launches))
    if zones := [zone for launch in launches for zone in launch.zones if paths.is_our_zone(settings, zone)]:
        yield _on_our_names(api, cluster, zones[0])
    for account in sorted({launch.service_account for launch in launches if launch.service_account}):
        yield _to_act_as(settings, account)


def _in_project(settings: GceSettings, levels: dict[str, Level]) -> Finding:
    try:
        api = PermissionsApi(settings, "cloudresourcemanager")
        lacking = api.lacking(api.project, levels)
    except CloudError as error:
        cure = "enable cloudresourcemanager.googleapis.com, and let this host reach it"
        return Finding(Level.WARNING, "permissions", f"not checked: {error}", cure)
    if not lacking:
        return Finding(Level.OK, "permissions", f"the project grants all {len(levels)} that the pools need")
    level = Level.ERROR if any(levels[name] is Level.ERROR for name in lacking) else Level.WARNING
    return Finding(level, "permissions", f"the project does not grant {', '.join(lacking)}", _ROLE_CURE)


def _on_our_names(api: GceApi, cluster: str, zone: str) -> Finding:
    """Ask for the console of a VM that does not exist, to try a condition on the names of VMs."""
    subject = f"permissions on VMs named {cluster}-*"
    path = f"{api.project}/zones/{zone}/instances/{node_name(cluster, 'doctor', 0)}/serialPort"
    try:
        api.call("GET", path, tolerate=(404,))
    except CloudError as error:
        cure = f"grant the whole role, and let any condition on it allow names that start with {cluster}-"
        return Finding(Level.WARNING, subject, str(error), cure)
    return Finding(Level.OK, subject, "no condition shuts the daemon out")


def _to_act_as(settings: GceSettings, account: str) -> Finding:
    subject, api = f"service account {account}", PermissionsApi(settings, "iam")
    try:
        lacking = api.lacking(f"projects/-/serviceAccounts/{account}", ["iam.serviceAccounts.actAs"])
    except CloudError as error:
        cure = "check `launch.service_account`, and enable iam.googleapis.com"
        return Finding(Level.WARNING, subject, f"not checked: {error}", cure)
    if lacking:
        cure = "grant the daemon roles/iam.serviceAccountUser on that account"
        return Finding(Level.ERROR, subject, f"the daemon lacks {lacking[0]} on it", cure)
    return Finding(Level.OK, subject, "the daemon may give it to VMs")
