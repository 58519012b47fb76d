"""The checks of `doctor` for OpenStack: the role, what a pool names, its flavors, and quotas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from nodemanager.clouds import checks
from nodemanager.clouds.checks import Obstacle, attempt
from nodemanager.clouds.fields import whole_gib
from nodemanager.clouds.openstack import OpenStackLaunch
from nodemanager.clouds.openstack.api import NovaApi, microversion
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import expect, parsing
from nodemanager.model.errors import CloudError, Denied
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import some_of

_MAY_LAUNCH = {"member", "_member_", "admin"}


def check_roles(roles: Sequence[str]) -> Finding:
    """Judge the token's roles by nova's default policy. Nova does not say what a site's own policy allows."""
    message = f"the roles in the project are {', '.join(sorted(roles)) or 'none'}"
    if _MAY_LAUNCH & {role.lower() for role in roles}:
        return Finding(Level.OK, "rights", message)
    level = Level.ERROR if set(roles) <= {"reader"} else Level.WARNING
    return Finding(level, "rights", message, "give the user or application credential the role `member`")


def check_pool(api: NovaApi, pool: str, launch: OpenStackLaunch, sizes: Sequence[str]) -> Iterator[Finding]:
    image: dict[str, Any] = {}
    cure = "set `launch.image` to the id of an active image from `openstack image list`"
    yield attempt(f"image of pool {pool}", cure, partial(_read_image, api, launch.image, image))
    for network in launch.networks:
        cure = "list ids from `openstack network list` under `launch.networks`"
        yield attempt(f"network of pool {pool}", cure, partial(_exists, api, "os-networks", network))
    if launch.security_groups:
        cure = "unless another project shares it, list a name from `openstack security group list` instead"
        check = partial(_check_security_groups, api, launch.security_groups)
        found = attempt(f"security groups of pool {pool}", cure, check)
        # Nova launches with a shared group, but does not list one.
        yield found if found.level is Level.OK else replace(found, level=Level.WARNING)
    if launch.key_name:
        cure = "set `launch.key_name` to a key pair of the daemon's own user, from `openstack keypair list`"
        yield attempt(f"key pair of pool {pool}", cure, partial(_exists, api, "os-keypairs", launch.key_name))
    if launch.placement:
        cure = "set `launch.placement` to a name or id from `openstack server group list`"
        yield attempt(f"placement of pool {pool}", cure, partial(_check_group, api, launch.placement.group))
    try:
        if launch.zones:
            yield _check_zones(api, f"zones of pool {pool}", launch.zones)
        flavors = api.flavors()
        with parsing("nova's list of flavors"):
            tried = [(size, _obstacle(flavors.get(size), launch, image)) for size in sizes]
        yield checks.offers(pool, tried, "each flavor fits the image" if image else "each flavor exists")
    except CloudError as error:
        cure = "let the daemon's user list zones and flavors"
        yield Finding(Level.WARNING, f"offers of pool {pool}", f"not checked: {error}", cure)


def _look_up(api: NovaApi, path: str) -> Any:
    # Up to this version nova looks up images and networks for us, as it will at a launch.
    with parsing(f"nova's reply to GET {path}"):
        return expect(dict, api.call("GET", path, headers=microversion("2.35")).json())


def _exists(api: NovaApi, collection: str, id: str) -> str:
    _look_up(api, f"{collection}/{quote(id)}")
    return f"{id} exists"


def _read_image(api: NovaApi, id: str, image: dict[str, Any]) -> str:
    """Fill `image` with nova's description of it."""
    with parsing("nova's description of the image"):
        image.update(_look_up(api, f"images/{quote(id)}")["image"])
        if image["status"] != "ACTIVE":
            raise Denied(f"the status of {id} is {image['status']}")
    return f"{id} exists"


def _check_security_groups(api: NovaApi, wanted: Sequence[str]) -> str:
    with parsing("nova's list of security groups"):
        groups = _look_up(api, "os-security-groups")["security_groups"]
        known = {str(group[key]) for group in groups for key in ("id", "name")}
    if unknown := [name for name in wanted if name not in known | {"default"}]:
        raise Denied(f"the project has no {some_of(unknown)}, which `launch.security_groups` names")
    return "each exists"


def _check_group(api: NovaApi, name: str) -> str:
    return f"{name} has the policy {api.server_group(name).get('policy')}"


def _check_zones(api: NovaApi, subject: str, zones: Sequence[str]) -> Finding:
    with parsing("nova's list of zones"):
        listed = api.get("os-availability-zone")["availabilityZoneInfo"]
        available = {zone["zoneName"] for zone in listed if zone["zoneState"]["available"]}
    if not (wrong := [zone for zone in zones if zone not in available]):
        return Finding(Level.OK, subject, "each is available")
    level = Level.WARNING if len(wrong) < len(zones) else Level.ERROR
    cure = f"set `launch.zones` to some of {', '.join(sorted(available))}"
    return Finding(level, subject, f"not available: {some_of(wrong)}", cure)


def _obstacle(
    flavor: Mapping[str, Any] | None, launch: OpenStackLaunch, image: Mapping[str, Any]
) -> Obstacle | None:
    if flavor is None:
        return Obstacle("no such flavor", "write a name from `nodemanager sizes`")
    if int(flavor["ram"]) < int(image.get("minRam") or 0):
        return Obstacle(f"less memory than the image's {image['minRam']} MiB", "change `launch.image`")
    # A flavor whose disk is 0 takes the size of the image.
    if 0 < (whole_gib(launch.disk) if launch.disk else int(flavor["disk"])) < int(image.get("minDisk") or 0):
        return Obstacle(
            f"a smaller disk than the image's {image['minDisk']} GiB", "set a larger `launch.disk`"
        )
    properties = image.get("metadata", {})
    wanted = properties.get("hw_architecture") or properties.get("architecture")
    # The value may start with an operator, or list several.
    offered = flavor.get("extra_specs", {}).get("capabilities:cpu_info:arch")
    if wanted and offered and wanted not in offered.split() and "!=" not in offered:
        return Obstacle(f"cannot run the image, which is for {wanted}", "change `launch.image`")
    return None


def read_quotas(api: NovaApi, offers: Sequence[OfferKey], groups: Mapping[str, str]) -> list[Quota]:
    """Return nova's quotas. `groups` has the server group of each pool that has one."""
    flavors = api.flavors()
    with parsing("nova's limits"):
        limits = api.get("limits")["limits"]["absolute"]
        sold = {offer: flavors[offer.size] for offer in offers if offer.size in flavors}
        quotas = [
            Quota("instances", limits["maxTotalInstances"], dict.fromkeys(sold, 1)),
            Quota("cores", limits["maxTotalCores"], {offer: int(sold[offer]["vcpus"]) for offer in sold}),
            Quota("ram", limits["maxTotalRAMSize"], {offer: int(sold[offer]["ram"]) for offer in sold}),
        ]
        for group in sorted(set(groups.values())):
            members = {offer: 1 for offer in sold if groups.get(offer.pool) == group}
            quotas.append(Quota(f"server-group-members of {group}", limits["maxServerGroupMembers"], members))
        return [quota for quota in quotas if quota.limit != -1]  # -1 is no limit.
