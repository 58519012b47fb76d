"""Turns the names in a pool's settings into the paths of Compute Engine's resources."""

from nodemanager.clouds.gce import GceSettings


def last(path: str) -> str:
    """Return the name at the end of a path or URL."""
    return path.rpartition("/")[2]


def is_our_zone(settings: GceSettings, zone: str) -> bool:
    return last(zone).rpartition("-")[0] == settings.region


def image(settings: GceSettings, name: str) -> str:
    return _path(name.removeprefix("global/images/"), f"projects/{settings.project}/global/images")


def template(settings: GceSettings, name: str) -> str:
    return _path(name, f"projects/{settings.project}/global/instanceTemplates")


def subnetwork(settings: GceSettings, name: str) -> str:
    return _path(name, f"{region(settings)}/subnetworks")


def region(settings: GceSettings) -> str:
    return f"projects/{settings.project}/regions/{settings.region}"


def reservation(settings: GceSettings, zone: str, name: str) -> str:
    """Return a reservation's path. A launch names a shared one by its project, but without its zone."""
    project = name.split("/")[1] if name.startswith("projects/") else settings.project
    return f"projects/{project}/zones/{zone}/reservations/{last(name)}"


def _path(name: str, home: str) -> str:
    return name[name.index("projects/") :] if "projects/" in name else f"{home}/{name}"
