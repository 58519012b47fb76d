"""Describes a node to Slurm, and builds the script with which a VM joins the cluster."""

import functools
import math
import shlex
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from nodemanager.model import shell
from nodemanager.model.machines import Devices, Offer
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import NAME_VARIABLE, Joining
from nodemanager.schedulers.boot_steps import preparations, say
from nodemanager.schedulers.slurm.lease import lease_node
from nodemanager.schedulers.slurm.nodes import REASONS
from nodemanager.settings.schema import Settings, Size

ORPHANED = "nodemanager:orphaned"
"""The Reason of a node that is about to power itself off. A daemon that finds it retires the node."""
_LONGEST_POLL_S = 60
_NODE = f'"${NAME_VARIABLE}"'
_OVERRIDDEN = "|".join(
    REASONS[drain_state]
    for drain_state in (DrainState.CORDONED, DrainState.IDLE, DrainState.RETIRING, DrainState.LOST)
)
"""Our drain Reasons that a spot notice may overwrite, as a shell pattern."""
_ON_NOTICE = f"""\
case "$(sinfo -h -a -n {_NODE} -t drain,down,fail -o %E)" in
''|none|{_OVERRIDDEN})
    scontrol update NodeName={_NODE} State=DRAIN Reason={REASONS[DrainState.INTERRUPTED]} ;;
esac"""

_RUN_FUNCTION = """\
[ "$1" = prepare ] || . "$NODEMANAGER_DIR/environment"
"$@"
"""
# Google runs the script at every boot, but after the first the units do its work.
_PREPARE = """\
if has_systemd && grep -qsF "$NODEMANAGER_DIR/" "$units/nodemanager-slurmd.service"; then exit 0; fi
bash "$NODEMANAGER_DIR/node" prepare"""
# cloud-init resets /etc/hosts at every boot, before cloud-config. A restart of slurmd must spare its jobs.
_START = f"""\
{say("starting slurmd")}
if has_systemd; then
    touch "$NODEMANAGER_ROOT/run/nodemanager-prepared"
    add_service prepare 'node prepare' 'Prepare the Slurm node after a reboot' 'Type=oneshot
RemainAfterExit=yes
KillMode=process
StandardOutput=journal+console' 'After=cloud-config.service munge.service remote-fs.target
ConditionPathExists=!/run/nodemanager-prepared'
    add_service slurmd 'node run_slurmd -D' 'Slurm node daemon' 'Restart=always
ExecReload=/bin/kill -HUP $MAINPID
KillMode=process
Delegate=yes
TasksMax=infinity
LimitMEMLOCK=infinity
LimitNOFILE=131072
LimitSTACK=infinity' 'Requires=nodemanager-prepare.service
After=nodemanager-prepare.service munge.service'
    bash "$NODEMANAGER_DIR/node" await_joining
else
    bash "$NODEMANAGER_DIR/node" run_slurmd
fi"""


def node_conf(offer: Offer, cores: int) -> list[str]:
    """Return the settings that a template and a real node share. A real node reports its own memory."""
    machine = offer.machine
    sockets, threads = machine.sockets, machine.threads_per_core
    words = [f"CPUs={cores * threads}", "Boards=1", f"SocketsPerBoard={sockets}"]
    words += [f"CoresPerSocket={cores // sockets}", f"ThreadsPerCore={threads}", f"Weight={offer.weight}"]
    optional = {
        "Feature": ",".join(sorted(machine.features)),
        "Gres": _gres(machine.capacity.devices),
        "TmpDisk": machine.scratch_mib,
    }
    return words + [f"{key}={value}" for key, value in optional.items() if value]


def joining(settings: Settings, offer: Offer, boot: Mapping[str, Any]) -> Joining:
    """Return the script that starts slurmd. The node registers drained until the daemon undrains it."""
    # The offer has fewer CPUs than the size once a node has shown that it sets some aside for the system.
    pool = settings.pools[offer.key.pool]
    size = pool.sizes[offer.key.size]
    cores = size.cpus // offer.machine.threads_per_core
    conf = " ".join([*node_conf(offer, cores), *boot.get("slurmd_conf", "").split(), "State=DRAIN"])
    parts = [_functions("slurmd"), _preparing(size, cores, boot, conf, needs_scratch=not pool.catalog)]
    script = [_PREPARE]
    if timeout_s := boot.get("orphan_timeout"):
        parts.append(_orphan_watch(settings, offer))
        # The lease is renewed six times in its duration.
        timeout_s = math.ceil(max(timeout_s, settings.scheduler.lease_duration / 3))
        command = f"node watch_for_daemon {timeout_s} {min(math.ceil(timeout_s / 10), _LONGEST_POLL_S)}"
        script.append(f"add_watcher orphan '{command}' 'Power off when the daemon has gone'")
    node = shell.program("node", "\n".join(["set -eu", *parts, _RUN_FUNCTION]))
    return Joining(
        shell.INSTALLING + "\n".join([node, *script, _START, ""]), _ON_NOTICE, {"slurmd_conf": conf}
    )


def _preparing(size: Size, cores: int, boot: Mapping[str, Any], conf: str, needs_scratch: bool) -> str:
    """Return the function `prepare`, which runs once in each boot, after the functions that it calls.

    A catalog states disks that nobody asked for and that the image may not mount. Without `needs_scratch`,
    the node joins with the scratch that it has.
    """
    functions, first, scratch, last = [], [], [], []
    if size.sockets is None:
        first.append(f"use_real_sockets {size.cpus} {cores}")
    if boot.get("manage_hosts", True):
        functions.append(_functions("hosts"))
        first += [say("setting the host name"), "name_host"]
        last.append("wrap_slurmstepd")
    if size.scratch:
        functions.append(_functions("scratch"))
        scratch += [say("mounting scratch"), f"mount_scratch {size.scratch}{'' if needs_scratch else ' 0'}"]
    lines = [
        f"export NODEMANAGER_CONF={shlex.quote(conf)}",
        f"export NODEMANAGER_CONF_SERVER={shlex.quote(boot.get('conf_server', ''))}",
        *first,
        *preparations(boot, scratch),
        *last,
        "save_environment",
    ]
    return "\n".join([*functions, "prepare() {", *(f"    {line}" for line in lines), "}"])


def _orphan_watch(settings: Settings, offer: Offer) -> str:
    broken = [reason.lower() for reason in settings.policy_of(offer.key.pool).replace_drain_reasons]
    variables = [
        f"lease_node={lease_node(settings.cluster)}",
        f"orphaned={ORPHANED} terminating={REASONS[DrainState.TERMINATING]}",
        f"broken_reasons=({shlex.join(broken)})",
    ]
    return "\n".join([*variables, _functions("orphan")])


@functools.cache
def _functions(name: str) -> str:
    """Return a file of node/ without its comments and empty lines, since user data is scarce."""
    lines = (files(__package__) / "node" / f"{name}.sh").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))


def _gres(devices: Devices) -> str:
    """Format devices as a Gres list. `devices` counts a typed device twice, and Slurm only once."""
    counts = dict(devices)
    for name, count in devices:
        if ":" in name:
            counts[name.partition(":")[0]] -= count
    return ",".join(f"{name}:{count}" for name, count in counts.items() if count)
