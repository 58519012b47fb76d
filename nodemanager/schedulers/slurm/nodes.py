"""Parses one node's record in `scontrol -d -o show node`."""

import functools
import re
from typing import NamedTuple

from nodemanager.model.machines import Machine, Resources, cluster_feature
from nodemanager.model.snapshot import Condition, DrainState, NodeReport
from nodemanager.schedulers.slurm import values

_OUR_DRAIN_STATES = (
    DrainState.CORDONED,
    DrainState.IDLE,
    DrainState.LIMIT,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
_PREFIX = "nodemanager:"
REASONS = {drain_state: _PREFIX + drain_state.value for drain_state in _OUR_DRAIN_STATES}

_OUT_OF_SERVICE = frozenset({"DRAIN", "DOWN", "FAIL", "INVALID_REG"})
_BUSY = frozenset({"ALLOCATED", "MIXED"})
_HARMLESS = frozenset({"IDLE", "COMPLETING", "NOT_RESPONDING", "PLANNED", "CLOUD"})
_ORDINARY = _OUT_OF_SERVICE | _BUSY | _HARMLESS | {"FUTURE", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}
_POWERED_DOWN = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN"}
_CONDITIONS = {
    Condition.MAINTENANCE: {"MAINTENANCE", "MAINT"},
    Condition.RESERVED: {"RESERVED"},
    Condition.POWER_SAVING: _POWERED_DOWN | {"POWER_UP", "POWERING_UP"},
    Condition.REBOOTING: {"REBOOT_REQUESTED", "REBOOT_ISSUED"},
    Condition.UNKNOWN: {"UNKNOWN"},  # The node has not registered since the controller started.
}
"""The state flags of each condition. The first condition that a node has a flag of is the node's."""
_SLURMS_OWN_REASON = re.compile(
    r"^(ResumeTimeout reached|Reboot ASAP|reboot requested)|reboot (issued|timed out)$", re.IGNORECASE
)
"""The Reasons that slurmctld itself gives to a node when it reboots it or powers it up."""

_NAME = re.compile(r"\S+(?= )")
_FIELD = re.compile(
    r" (AllocMem|AvailableFeatures|CoresPerSocket|CPUAlloc|CPUEfctv|CPUTot|Gres|GresUsed|LastBusyTime"
    r"|MemSpecLimit|NodeAddr|Partitions|Port|RealMemory|Sockets|State|ThreadsPerCore|TmpDisk|Weight)=(\S*)"
)
"""The fields that are read. They are half of a record's."""
_LAST_FIELDS = re.compile(r" CfgTRES=\S* AllocTRES=\S*")
_NOTES = re.compile(r" (?:Reason|Comment|Extra)=.*", re.DOTALL)
_REASON = re.compile(r" Reason=(.+?)(?: \[[^\[\]]*@[^\[\]]*\]| Comment=| Extra=|\Z)", re.DOTALL)
_TOPOLOGY = re.compile(r".* Topology=(\S+)", re.DOTALL)
"""Matches the last such field, which follows any free text."""
_HOLD_KEY = r'\{"nodemanager_held_until":"(inf|\d+\.\d+)"'
_HOLD = re.compile(rf" Extra={_HOLD_KEY}[,}}]")


class SlurmNode(NamedTuple):
    """A parsed node: the report for the daemon, and what only this adapter needs."""

    report: NodeReport
    future: bool
    """Whether the node is in state FUTURE, as a template is."""
    notes: str
    """The node's Reason, Comment and Extra, which Slurm prints last and unquoted."""
    powered_down: bool = False
    """Whether Slurm's power saving has suspended the node, or is about to."""
    topology: tuple[str, ...] = ()
    """The places that the node has been given in topologies, each as `topology:unit`."""
    condition_if_not_reserved: Condition = Condition.NORMAL


def hold_text(until: float | None, extra: str = "") -> str:
    """Return a node's Extra with a hold stored in it, or removed, and with the site's own text kept.

    JSON stays JSON, since Slurm may match jobs against Extra.
    """
    extra = re.sub(rf"^{_HOLD_KEY},", "{", re.sub(rf"^{_HOLD_KEY}\}} ?", "", extra))
    if until is None:
        return extra
    hold = f'{{"nodemanager_held_until":"{until:f}"'
    extra = extra.replace("\n", " ")  # An Extra of several lines is not read.
    if re.match(r'\{\s*"', extra):
        return f"{hold},{extra[1:]}"
    return f"{hold}}} {extra}" if extra not in ("", "{}") else f"{hold}}}"


def feature_settings(features: frozenset[str]) -> list[str]:
    """Return settings for both lists of features. Slurm refuses to let one contradict the other."""
    return [f"{key}={','.join(sorted(features))}" for key in ("AvailableFeatures", "ActiveFeatures")]


def parse_node(record: str, cluster: str) -> SlurmNode | None:
    """Parse the text that follows `NodeName=`. Return None if it is not a whole record."""
    named, last = _NAME.match(record), _LAST_FIELDS.search(record)
    if not named or not last:
        return None
    name, fields = named[0], dict(_FIELD.findall(record, 0, last.end()))
    noted = _NOTES.search(record, last.end())
    notes = noted[0] if noted else ""
    try:
        states = frozenset(fields["State"].split("+"))
        report = _report(name, fields, states, notes, cluster)
        placed = _TOPOLOGY.match(record, last.end())
        topology = tuple(placed[1].split(",")) if placed else ()
        powered_down = not states.isdisjoint(_POWERED_DOWN)
        unreserved = _condition(states - {"RESERVED"}) if "RESERVED" in states else report.condition
        return SlurmNode(report, "FUTURE" in states, notes, powered_down, topology, unreserved)
    except (KeyError, ValueError):
        return None


def _report(
    name: str, fields: dict[str, str], states: frozenset[str], notes: str, cluster: str
) -> NodeReport:
    machine = _machine(fields)
    dynamic = "DYNAMIC_NORM" in states
    said = _REASON.match(notes) if states & _OUT_OF_SERVICE else None
    reason = said[1] if said else ""
    hold = _HOLD.search(notes)
    return NodeReport(
        name,
        machine,
        free=_free(machine.capacity, fields),
        drain_state=_drain_state(states, reason),
        reason=reason,
        dynamic=dynamic,
        ours=dynamic and cluster_feature(cluster) in machine.features,
        busy=int(fields["CPUAlloc"]) > 0,
        completing="COMPLETING" in states,
        down="DOWN" in states,
        invalid="INVALID_REG" in states,
        responding=states.isdisjoint(("NOT_RESPONDING", "UNKNOWN")),
        last_busy=float(fields["LastBusyTime"]) if fields["LastBusyTime"].isdigit() else 0.0,
        held_until=float(hold[1]) if hold else None,
        weight=int(fields["Weight"]),
        address=f"{fields.get('NodeAddr', name)} {fields.get('Port', '')}".strip(),
        condition=_condition(states),
        drained_by_scheduler=bool(reason and _SLURMS_OWN_REASON.search(reason)),
        called_busy=not states.isdisjoint(_BUSY),
    )


def _condition(states: frozenset[str]) -> Condition:
    if states <= _ORDINARY:
        return Condition.NORMAL
    for condition, flags in _CONDITIONS.items():
        if states & flags:
            return condition
    unknown = "+".join(sorted(states - _ORDINARY))
    values.warn_once(
        f"Slurm's node state {unknown} is unknown. An empty node in it goes at policy.max_unused."
    )
    return Condition.UNKNOWN


def _drain_state(states: frozenset[str], reason: str) -> DrainState:
    """Return the drain state that the node's state flags and Reason stand for."""
    out_of_service = states & _OUT_OF_SERVICE
    if not out_of_service:
        return DrainState.OPEN
    if "DYNAMIC_NORM" not in states or "FAIL" in out_of_service:
        return DrainState.EXTERNAL
    if out_of_service == {"DRAIN"} and not reason:
        return DrainState.STARTUP
    if not reason.startswith(_PREFIX):
        return DrainState.EXTERNAL
    return next(
        (drain_state for drain_state, ours in REASONS.items() if reason.startswith(ours)), DrainState.RETIRING
    )


def _machine(fields: dict[str, str]) -> Machine:
    memory = int(fields["RealMemory"]) - int(fields.get("MemSpecLimit", 0))
    # A node may be declared with one CPU for each core, whatever its threads.
    cores = int(fields["Sockets"]) * int(fields["CoresPerSocket"])
    threads = 1 if int(fields["CPUTot"]) == cores else int(fields["ThreadsPerCore"])
    return _shared_machine(
        int(fields["CPUEfctv"]),
        memory,
        threads,
        int(fields["TmpDisk"]),
        fields["Gres"],
        fields["AvailableFeatures"],
        fields.get("Partitions", ""),
        int(fields["Sockets"]),
    )


@functools.lru_cache(maxsize=4096)
def _shared_machine(
    cpus: int,
    memory: int,
    threads: int,
    scratch: int,
    gres: str,
    features: str,
    partitions: str,
    sockets: int,
) -> Machine:
    """Build a Machine. The cache makes equal nodes share one object."""
    capacity = Resources(cpus, memory, values.devices(gres))
    return Machine(capacity, threads, scratch, _names(features), _names(partitions), sockets=sockets)


def _names(text: str) -> frozenset[str]:
    return frozenset(values.given(text).split(",")) - {""}


def _free(capacity: Resources, fields: dict[str, str]) -> Resources:
    used = dict(values.devices(fields.get("GresUsed", ""))) if capacity.devices else {}
    return Resources(
        max(capacity.cpus - int(fields["CPUAlloc"]), 0),
        max(capacity.memory_mib - int(fields["AllocMem"]), 0),
        tuple((name, max(count - used.get(name, 0), 0)) for name, count in capacity.devices),
    )
