"""Converts the cloud sections of an Arvados file, with one function for each provider."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from nodemanager.tools.arvados_import.ini import OldFile, words
from nodemanager.tools.conversion import present

CREDENTIALS, LIST, CREATE = "cloud credentials", "cloud list", "cloud create"


class Converted(NamedTuple):
    """A cloud's settings and a pool's `launch` settings. The operator must fill in any value that is None."""

    cloud: dict[str, Any]
    launch: dict[str, Any]


def _ec2(old: OldFile) -> Converted:
    launch = present(
        subnets=old.take(CREATE, "subnet_id", words),
        security_groups=old.take(CREATE, "security_groups", words),
        instance_profile=old.text(CREATE, "ex_iamprofile"),
        key_name=old.text(CREATE, "ex_keyname"),
    )
    return Converted(
        {"region": old.take(CREDENTIALS, "region", str.lower)},
        {"image": old.text(CREATE, "image_id"), **launch},
    )


def _gce(old: OldFile) -> Converted:
    zone = old.take(CREDENTIALS, "datacenter", str.lower)
    return Converted(
        {"project": old.text(CREDENTIALS, "project"), "region": zone.rpartition("-")[0] if zone else None},
        {"zones": [zone] if zone else None, "image": old.text(CREATE, "image")},
    )


def _azure(old: OldFile) -> Converted:
    subscription = old.text(CREDENTIALS, "subscription_id")
    created_in, listed_in = old.text(CREATE, "ex_resource_group"), old.text(LIST, "ex_resource_group")
    group = created_in or listed_in
    subnet = None
    network = old.text(CREATE, "ex_network") if subscription and group else None
    if network:
        subnet = (
            f"/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Network"
            f"/virtualNetworks/{network}/subnets/{old.text(CREATE, 'ex_subnet') or 'default'}"
        )
    # Azure no longer launches from a blob's URL, and the URL may carry a secret signature.
    is_blob = re.match(r"https?:", old.peek(CREATE, "image"), re.IGNORECASE)
    tag_keys = [key for key in old.keys(CREATE) if key.startswith("tag_") and key != "tag_arvados-class"]
    tags = {key.removeprefix("tag_"): old.text(CREATE, key) or "" for key in tag_keys}
    location = old.take(CREDENTIALS, "region", lambda text: text.lower().replace(" ", ""))
    return Converted(
        {"subscription": subscription, "resource_group": group, "location": location},
        {
            "image": None if is_blob else old.text(CREATE, "image"),
            "subnet": subnet,
            "ssh_key": None,
            **present(admin_user=old.text(CREATE, "ex_user_name"), tags=tags),
        },
    )


PROVIDERS: dict[str, Callable[[OldFile], Converted]] = {"ec2": _ec2, "gce": _gce, "azure": _azure}
