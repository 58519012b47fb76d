"""Checks a live Slurm for anything that would keep nodes from running jobs. Changes nothing."""

import os
import pwd
import time
from collections.abc import Iterator, Mapping, Sequence

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer, cluster_feature
from nodemanager.schedulers.slurm import conf
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.conf_checks import RESTART, check_config
from nodemanager.schedulers.slurm.inventory import NodeInventory
from nodemanager.schedulers.slurm.lease import lease_node
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.site import CLOCK, Config, read_config, why_too_old
from nodemanager.schedulers.slurm.templates import Templates
from nodemanager.settings.schema import Settings

_CLOCK_TOLERANCE_S = 30


def diagnose(commands: Commands, settings: Settings, offers: Sequence[Offer]) -> Iterator[Finding]:
    try:
        yield from _findings(commands, settings, offers)
    except SchedulerError as error:
        cure = "Check PATH and SLURM_CONF, and that munged and slurmctld run: `scontrol ping` must work here."
        yield Finding(Level.ERROR, "Slurm controller", f"{error}.", cure)


def _findings(commands: Commands, settings: Settings, offers: Sequence[Offer]) -> Iterator[Finding]:
    too_old = why_too_old(commands.run("scontrol", "--version"))
    config = Config() if too_old else read_config(commands)
    if too_old := too_old or why_too_old(config["SLURM_VERSION"]):
        yield Finding(Level.ERROR, "Slurm version", f"{too_old}.", "Upgrade Slurm.")
        return
    yield Finding(Level.OK, "Slurm version", f"The controller runs {config['SLURM_VERSION']}.")
    yield _clock(config)
    yield from _access(commands, config)
    yield from check_config(config, settings, offers)
    nodes = NodeInventory(commands, settings.cluster, future=True).read()
    yield _node_count(config, settings, offers, nodes)
    installed = Templates(commands, settings.cluster).intact(offers, nodes)
    sets = conf.partition_features(os.environ.get("SLURM_CONF") or config["SLURM_CONF"])
    for pool in settings.pools:
        own = [offer for offer in offers if offer.key.pool == pool]
        places = {
            offer.key.size: installed.get(offer.key, _expected_partitions(offer, sets)) for offer in own
        }
        yield _pool(pool, places)


def _clock(config: Config) -> Finding:
    ahead_s = time.time() - config.number(CLOCK)
    if abs(ahead_s) < _CLOCK_TOLERANCE_S:
        return Finding(Level.OK, "Slurm clock", "This machine's clock agrees with the controller's.")
    message = (
        f"This machine is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} the controller."
    )
    return Finding(Level.WARNING, "Slurm clock", message, "Run NTP on both: munge fails at 300 s.")


def _access(commands: Commands, config: Config) -> Iterator[Finding]:
    user = _user_name()
    privileged = os.geteuid() == 0 or config["SlurmUser"].endswith(f"({os.geteuid()})")
    if not privileged and "slurmdbd" in config["AccountingStorageType"]:
        level = commands.run("sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel")
        privileged = level.strip() == "Administrator"
    cure = f"Run as SlurmUser, {config['SlurmUser']}, or give {user} AdminLevel=Administrator with sacctmgr."
    if privileged:
        yield Finding(Level.OK, "privileges", f"User {user} may change nodes.")
    else:
        yield Finding(Level.ERROR, "privileges", f"User {user} may not create, drain or delete nodes.", cure)
    hidden = sorted(config.options("PrivateData").keys() & {"jobs", "nodes", "partitions"})
    if hidden and not privileged:
        yield Finding(
            Level.ERROR, "PrivateData", f"PrivateData hides {' and '.join(hidden)} from user {user}.", cure
        )
    else:
        yield Finding(Level.OK, "PrivateData", f"User {user} sees every job and node.")


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _node_count(
    config: Config, settings: Settings, offers: Sequence[Offer], nodes: Mapping[str, SlurmNode]
) -> Finding:
    ours = cluster_feature(settings.cluster)
    lease = lease_node(settings.cluster)
    others = sum(ours not in node.report.machine.features for name, node in nodes.items() if name != lease)
    needed, allowed = others + conf.node_records(settings, offers), config.number("MaxNodeCount")
    message = f"It is {allowed}, and VMs, templates and other nodes need up to {needed}."
    if allowed >= needed:
        return Finding(Level.OK, "MaxNodeCount", message)
    return Finding(Level.ERROR, "MaxNodeCount", message, f"Set MaxNodeCount={needed} or more {RESTART}")


def _expected_partitions(offer: Offer, sets: Mapping[str, frozenset[str]] | None) -> frozenset[str] | None:
    """Return the partitions that slurm.conf would put the offer's nodes in, or None if that is unknown."""
    if sets is None:
        return None
    having = offer.machine.features | {conf.EVERY_NODE}
    return frozenset(name for name, features in sets.items() if features & having)


def _pool(pool: str, places: Mapping[str, frozenset[str] | None]) -> Finding:
    """Check that each size of the pool is in a partition. `places` holds each size's partitions."""
    subject = f"pool {pool}"
    if nowhere := [size for size, partitions in places.items() if partitions == frozenset()]:
        which = "The pool is" if len(nowhere) == len(places) else f"Its size {nowhere[0]} is"
        cure = "Add the NodeSet and PartitionName lines that `nodemanager slurm-conf` prints."
        return Finding(Level.ERROR, subject, f"{which} in no partition, so it can run no job.", cure)
    if None in places.values():
        message = "Its partitions are unknown: it has no templates yet, and slurm.conf cannot be read here."
        return Finding(Level.WARNING, subject, message, "Start the daemon, then run doctor again.")
    names = sorted({name for partitions in places.values() for name in partitions or ()})
    return Finding(Level.OK, subject, f"It serves partition {', '.join(names)}.")
