"""One node, from its record in `scontrol -d -o show node`."""

import functools
import re
from typing import NamedTuple

from nodemanager.model.machines import Machine, Resources, cluster_feature
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.slurm import values

_OUR_MARKS = (
    DrainState.CORDONED,
    DrainState.IDLE,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
_PREFIX = "nodemanager:"
REASONS = {drain_state: _PREFIX + drain_state.value for drain_state in _OUR_MARKS}

_CLOSED = frozenset({"DRAIN", "DOWN", "FAIL", "INVALID_REG"})
_BUSY = frozenset({"ALLOCATED", "MIXED"})
_HARMLESS = frozenset({"IDLE", "COMPLETING", "NOT_RESPONDING", "PLANNED", "CLOUD"})
_UNDERSTOOD = _CLOSED | _BUSY | _HARMLESS | {"UNKNOWN", "FUTURE", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}

_NAME = re.compile(r"\S+(?= )")
_FIELD = re.compile(r" (\w+)=(\S*)")
_LAST_FIELDS = re.compile(r" CfgTRES=\S* AllocTRES=\S*")
_NOTES = re.compile(r" (?:Reason|Comment|Extra)=.*", re.DOTALL)
_REASON = re.compile(r" Reason=(.+?)(?: \[[^\[\]]*@[^\[\]]*\]| Comment=| Extra=|\Z)", re.DOTALL)
_HOLD = re.compile(r' Extra=\{"nodemanager_held_until":"(inf|\d+\.\d+)"\}')


class Node(NamedTuple):
    report: NodeReport
    future: bool
    notes: str
    """Its Reason, Comment and Extra, which Slurm prints last, and unquoted."""


def hold_text(until: float | None) -> str:
    """For Extra. It is JSON because Slurm may be set to match jobs against that field."""
    return "" if until is None else f'{{"nodemanager_held_until":"{until:f}"}}'


def feature_settings(features: frozenset[str]) -> list[str]:
    """Slurm refuses to change one list in a way that the other contradicts."""
    return [f"{key}={','.join(sorted(features))}" for key in ("AvailableFeatures", "ActiveFeatures")]


def parse_node(record: str, cluster: str) -> Node | None:
    """From what follows `NodeName=`. None if that is not a whole record."""
    if not (named := _NAME.match(record)) or not (last := _LAST_FIELDS.search(record)):
        return None
    name, fields = named[0], dict(_FIELD.findall(record, 0, last.end()))
    notes = noted[0] if (noted := _NOTES.search(record, last.end())) else ""
    try:
        states = frozenset(fields["State"].split("+"))
        return Node(_report(name, fields, states, notes, cluster), "FUTURE" in states, notes)
    except (KeyError, ValueError):
        return None


def _report(
    name: str, fields: dict[str, str], states: frozenset[str], notes: str, cluster: str
) -> NodeReport:
    machine = _machine(fields)
    dynamic = "DYNAMIC_NORM" in states
    said = _REASON.match(notes) if states & _CLOSED else None
    reason = said[1] if said else ""
    hold = _HOLD.search(notes)
    return NodeReport(
        name,
        machine,
        free=_free(machine.capacity, fields),
        drain_state=_mark(states, reason),
        reason=reason,
        dynamic=dynamic,
        ours=dynamic and cluster_feature(cluster) in machine.features,
        busy=bool(states & _BUSY) or int(fields["CPUAlloc"]) > 0,
        completing="COMPLETING" in states,
        down="DOWN" in states,
        invalid="INVALID_REG" in states,
        responding=states.isdisjoint(("NOT_RESPONDING", "UNKNOWN")),
        last_busy=float(fields["LastBusyTime"]) if fields["LastBusyTime"].isdigit() else 0.0,
        held_until=float(hold[1]) if hold else None,
        weight=int(fields["Weight"]),
        address=f"{fields.get('NodeAddr', name)} {fields.get('Port', '')}".strip(),
    )


def _mark(states: frozenset[str], reason: str) -> DrainState:
    closed = states & _CLOSED
    if "UNKNOWN" in states and not closed:  # It has not registered since the controller started.
        return DrainState.UNKNOWN
    if strange := states - _UNDERSTOOD:
        values.warn_once(f"Nodes in Slurm's state {'+'.join(sorted(strange))} are left alone.")
        return DrainState.UNKNOWN
    if not closed:
        return DrainState.OPEN
    if "DYNAMIC_NORM" not in states or "FAIL" in closed:
        return DrainState.EXTERNAL
    if closed == {"DRAIN"} and not reason:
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
    texts = fields["Gres"], fields["AvailableFeatures"], fields.get("Partitions", "")
    return _shared_machine(int(fields["CPUEfctv"]), memory, threads, int(fields["TmpDisk"]), *texts)


@functools.lru_cache(maxsize=4096)
def _shared_machine(
    cpus: int, memory: int, threads: int, scratch: int, gres: str, features: str, partitions: str
) -> Machine:
    capacity = Resources(cpus, memory, values.devices(gres))
    return Machine(capacity, threads, scratch, _names(features), _names(partitions))


def _names(text: str) -> frozenset[str]:
    return frozenset(values.given(text).split(",")) - {""}


def _free(capacity: Resources, fields: dict[str, str]) -> Resources:
    used = dict(values.devices(fields.get("GresUsed", ""))) if capacity.devices else {}
    return Resources(
        max(capacity.cpus - int(fields["CPUAlloc"]), 0),
        max(capacity.memory_mib - int(fields["AllocMem"]), 0),
        tuple((name, max(count - used.get(name, 0), 0)) for name, count in capacity.devices),
    )
