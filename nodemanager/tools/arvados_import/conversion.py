"""Converts an Arvados file to our settings, and says why each remaining key was left out."""

import re
from fnmatch import fnmatchcase
from typing import Any

from nodemanager.settings.schema import Policy
from nodemanager.tools.arvados_import.ini import OldFile, number, words
from nodemanager.tools.arvados_import.providers import CREATE, CREDENTIALS, LIST, PROVIDERS
from nodemanager.tools.arvados_import.sizes import read_sizes
from nodemanager.tools.conversion import Conversion, present

_OLD_TAG_REASON = "it marks VMs as Node Manager's, which would shut ours down; ours are tagged by `cluster`"
_REASONS = {
    "arvados/*": "demand comes from Slurm alone",
    "daemon/max_poll_time": "polls back off by themselves",
    "daemon/poll_stale_after": "data is stale after five polls",
    "daemon/node_stale_after": "there are no node records; lost VMs are found by listing",
    "daemon/certs_file": "it served the Arvados API",
    "manage/managementtoken": "a secret; put it in a file, and name that in `http.token_file`",
    "manage/*": "the status server was off",
    "logging/*": "there is one log, on standard error",
    "cloud/driver_class": "use the `command` provider, or a plug-in",
    f"{CREDENTIALS}/*": "credentials come from where the cloud's own tools find them",
    f"{LIST}/tags": f"{_OLD_TAG_REASON}. Give firewall rules other `launch.network_tags`",
    f"{LIST}/*": _OLD_TAG_REASON,
    f"{CREATE}/tag_arvados-class": _OLD_TAG_REASON,
    f"{CREATE}/ping_host": "nodes register with Slurm themselves",
    f"{CREATE}/ssh_key": "use `launch.key_name` on EC2, `launch.ssh_key` on Azure, or the image",
    f"{CREATE}/network": "name one of its subnetworks in `launch.subnetwork`",
    f"{CREATE}/service_accounts": "name one in `launch.service_account`",
    f"{CREATE}/image": "make a managed image of that blob, and give its id",
    "size */preemptible": "it acted on EC2 only; see `markets`",
}
_LEVELS = {"debug": "debug", "info": "info", "warn": "warning", "warning": "warning", "error": "error"}


def convert(old: OldFile) -> Conversion:
    provider = old.take("cloud", "provider", str.lower)
    if provider not in PROVIDERS:
        raise old.error("cloud", "provider", f"must be one of {', '.join(PROVIDERS)}")
    notes = ["the image must meet the requirements in the manual's page on getting started"]
    cluster = _cluster(old)
    cloud, launch = PROVIDERS[provider](old)
    scheduler_poll, cloud_poll = _polls(old)
    if scheduler_poll:
        notes.append("remove `scheduler.poll` and the cloud's `poll` for the quicker defaults")
    policy = _policy(old)
    scaling = policy.get("memory_scaling") or Policy().memory_scaling
    by_pool = read_sizes(old, provider, cloud.get("region"), max(scaling, 0.01), notes)
    pools: dict[str, dict[str, Any]] = {name: {"cloud": provider} for name in by_pool}
    if min_nodes := old.take("daemon", "min_nodes", number):
        cheapest = min(by_pool, key=lambda pool: min(size["price"] or 0 for size in by_pool[pool].values()))
        pools[cheapest]["min_nodes"] = min_nodes
    for name, pool in pools.items():
        pool.update(present(markets=["spot"] if name == "spot" else None), launch=launch, sizes=by_pool[name])
    old.text("daemon", "dispatcher")
    most, timeout = old.take("daemon", "max_nodes", number), old.take(CREDENTIALS, "timeout", number)
    settings = present(
        cluster=cluster,
        scheduler=present(type="slurm", poll=scheduler_poll),
        clouds={provider: {"provider": provider, **cloud, **present(poll=cloud_poll, timeout=timeout)}},
        limits=present(
            max_nodes=1 if most is None else most,
            max_price_per_hour=old.take("daemon", "max_total_price", number) or None,
        ),
        policy=policy,
        pools=pools,
        http=_http(old),
        log=present(level=old.take("logging", "level", lambda text: _LEVELS.get(text.lower(), "error"))),
        watchdog=old.take("daemon", "watchdog", number),
    )
    left_out = [
        f"[{old.titles[section]}] {old.spellings[key]}: {_reason(section, key)}"
        for section, key in old.left()
    ]
    return Conversion(settings, left_out, notes)


def _cluster(old: OldFile) -> str:
    """Choose a cluster name.

    Arvados names a cluster by five characters, which also start its API host's name.
    """
    named = old.peek(LIST, "tag_cluster") or old.peek(CREATE, "tag_cluster") or old.peek("arvados", "host")
    match = re.match(r"[a-z0-9][a-z0-9-]{0,30}", named.lower())
    if not match:
        return "hpc"
    return match[0] if match[0][0].isalpha() else f"hpc-{match[0]}"


def _polls(old: OldFile) -> tuple[float | None, float | None]:
    """Return the poll intervals of the scheduler and of the cloud."""
    common, nodes, queue, cloud = (
        old.take("daemon", f"{prefix}poll_time", number)
        for prefix in ("", "nodelist_", "wishlist_", "cloudlist_")
    )
    return min(filter(None, (nodes or common, queue or common)), default=None), cloud or common


def _policy(old: OldFile) -> dict[str, Any]:
    def minutes(text: str) -> list[str]:
        return [f"{number(word)}m" for word in words(text)]

    return present(
        consecutive_idle_count=old.take("daemon", "consecutive_idle_count", number),
        boot_timeout=old.take("daemon", "boot_fail_after", number),
        memory_scaling=old.take("daemon", "node_mem_scaling", number),
        shutdown_windows=old.take("cloud", "shutdown_windows", minutes),
    )


def _http(old: OldFile) -> dict[str, str] | None:
    if old.peek("manage", "port")[:1] in ("", "-"):
        return None
    address = old.text("manage", "address") or "127.0.0.1"
    host = f"[{address}]" if ":" in address else address
    return {"listen": f"{host}:{old.take('manage', 'port', number)}"}


def _reason(section: str, key: str) -> str:
    reasons = (reason for pattern, reason in _REASONS.items() if fnmatchcase(f"{section}/{key}", pattern))
    return next(reasons, "it has no counterpart")
