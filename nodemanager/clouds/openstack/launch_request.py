"""Builds the request that creates one server, or a batch that nova places whole or not at all."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from nodemanager.clouds import boot, extra
from nodemanager.clouds.fields import whole_gib
from nodemanager.clouds.openstack import HINTS, OpenStackLaunch
from nodemanager.model.vms import CLUSTER_TAG, TOKEN_TAG, LaunchRequest, node_name

ZONE_KEY = "nodemanager-zone"
_NODE_KEY = "nodemanager-node"
_USER_DATA_LIMIT = 65535 * 3 // 4 - 2
_PRINT_INDEX = rf"""{boot.CURL} {boot.METADATA}/openstack/latest/meta_data.json |
    sed -n 's/.*"launch_index": *\([0-9]*\).*/\1/p'"""


class Ids(NamedTuple):
    """Nova's ids for what the configuration names."""

    flavor: str
    server_group: str | None


def is_batch(request: LaunchRequest, launch: OpenStackLaunch) -> bool:
    """Return whether to launch all or nothing. That needs the metadata service to tell the servers apart."""
    return request.least > 1 and not launch.config_drive


def boot_script(request: LaunchRequest, name: str | None) -> str:
    """Return the script of the named server, or with None the script that a batch shares."""
    return boot.compose(request, boot.known_name(name) if name else boot.name_in_batch(request, _PRINT_INDEX))


def tag(value: str) -> str:
    return f"nodemanager-{value}"[:60]


def body(request: LaunchRequest, launch: OpenStackLaunch, ids: Ids, name: str | None) -> dict[str, Any]:
    """Return the request for the named server, or with None for the whole batch."""
    server = {
        "name": name or f"{request.cluster}-{request.token}-batch",
        "flavorRef": ids.flavor,
        "availability_zone": request.zone or None,
        "networks": [{"uuid": network} for network in launch.networks] or "auto",
        "security_groups": [{"name": group} for group in launch.security_groups] or None,
        "key_name": launch.key_name,
        "config_drive": launch.config_drive or None,
        "user_data": b64encode(boot.within(_USER_DATA_LIMIT, boot_script(request, name))).decode(),
        "tags": [tag(request.cluster), tag(request.token)],
        "metadata": {**launch.metadata, **request.tags, _NODE_KEY: name, ZONE_KEY: request.zone},
        **_root_disk(launch),
    }
    if not name:
        server |= {"min_count": request.count, "max_count": request.count}
    hints = {"group": ids.server_group, "reservation": launch.reservation}
    return extra.merge({"server": server, HINTS: hints if any(hints.values()) else None}, launch.extra)


def node_of(server: Mapping[str, Any]) -> str:
    """Return the name of the server's node.

    A batch shares its metadata, and nova numbers its names from 1. The driver then writes each node's name
    into the server's name and description, either of which is enough.
    """
    metadata = server["metadata"]
    if name := metadata.get(_NODE_KEY):
        return str(name)
    cluster, token = metadata[CLUSTER_TAG], metadata.get(TOKEN_TAG, "")
    for text in (server.get("description") or "", server["name"]):
        if match := re.fullmatch(rf"{re.escape(f'{cluster}-{token}')}-(batch-)?(\d+)", text):
            return node_name(cluster, token, int(match[2]) - 1 if match[1] else int(match[2]))
    return str(server["name"])


def _root_disk(launch: OpenStackLaunch) -> dict[str, Any]:
    if not launch.disk:
        return {"imageRef": launch.image}
    volume = {
        "boot_index": 0,
        "source_type": "image",
        "uuid": launch.image,
        "destination_type": "volume",
        "volume_size": whole_gib(launch.disk),
        "volume_type": launch.disk_type,
        "delete_on_termination": True,
    }
    return {"block_device_mapping_v2": [volume]}
