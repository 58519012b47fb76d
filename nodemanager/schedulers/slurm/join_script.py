"""Describes a node to Slurm, and builds the script with which a VM joins the cluster."""

import shlex
from collections.abc import Mapping

from nodemanager.model.machines import Devices, Offer
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import NAME_VARIABLE, Joining
from nodemanager.schedulers.boot_steps import preparations, say
from nodemanager.schedulers.slurm.nodes import REASONS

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


def node_conf(offer: Offer) -> list[str]:
    """Return the settings that a template and a real node share. A real node reports its own memory."""
    machine = offer.machine
    cpus, threads = machine.capacity.cpus, machine.threads_per_core
    words = [f"CPUs={cpus}", "Boards=1", "SocketsPerBoard=1", f"CoresPerSocket={cpus // threads}"]
    words += [f"ThreadsPerCore={threads}", f"Weight={offer.weight}"]
    optional = {
        "Feature": ",".join(sorted(machine.features)),
        "Gres": _gres(machine.capacity.devices),
        "TmpDisk": machine.scratch_mib,
    }
    return words + [f"{key}={value}" for key, value in optional.items() if value]


def joining(offer: Offer, boot: Mapping[str, str]) -> Joining:
    """Return the script that starts slurmd. The node registers drained until the daemon undrains it."""
    conf = " ".join([*node_conf(offer), "State=DRAIN"])
    lines = preparations(boot)
    server = f" --conf-server {shlex.quote(boot['conf_server'])}" if boot.get("conf_server") else ""
    lines += [say("starting slurmd"), f"slurmd -Z -N {_NODE} --conf {shlex.quote(conf)}{server}"]
    return Joining("\n".join(lines) + "\n", _ON_NOTICE, {"slurmd_conf": conf})


def _gres(devices: Devices) -> str:
    """Format devices as a Gres list. `devices` counts a typed device twice, and Slurm only once."""
    counts = dict(devices)
    for name, count in devices:
        if ":" in name:
            counts[name.partition(":")[0]] -= count
    return ",".join(f"{name}:{count}" for name, count in counts.items() if count)
