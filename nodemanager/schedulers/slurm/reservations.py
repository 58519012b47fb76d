"""Slurm's reservations, and what those that are present or coming leave to a waiting job."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from nodemanager.schedulers.slurm import values


class Reservation(NamedTuple):
    """One reservation, or the next occurrence of one that repeats."""

    name: str
    starts_at: float
    ends_at: float
    flags: frozenset[str]
    partition: str
    nodes: frozenset[str]
    """The nodes that it takes whole."""
    licences: Mapping[str, int]

    def closes(self, partition: str) -> bool:
        """Return whether it keeps other jobs out of the partition, even off nodes that join later."""
        return "ALL_NODES" in self.flags or ("PART_NODES" in self.flags and self.partition == partition)


class Outlook(NamedTuple):
    """What the reservations mean for a job that would start now."""

    not_ready: str | None = None
    begin_at: float = 0.0
    closed: Mapping[str, str] = {}
    """The job's partitions in which it may not start, each with the reason."""
    excluded: frozenset[str] = frozenset()
    licences_held: Mapping[str, int] = {}
    """The licences that other reservations hold at some time while the job would run."""
    valid_until: float = math.inf
    meets_maintenance: bool = False
    """Whether a maintenance of any nodes falls within the job's time limit."""


def parse_reservations(text: str) -> dict[str, Reservation]:
    found = {}
    for line in text.splitlines():
        if line.startswith("ReservationName="):
            # Only an administrator's Comment is free text. It comes last, so the first of each key counts.
            fields = values.pairs(line.partition(" Comment=")[0])
            name = line.removeprefix("ReservationName=").partition(" StartTime=")[0]
            found[name] = Reservation(
                name,
                starts_at=float(values.number(fields["StartTime"])),
                ends_at=float(values.number(fields["EndTime"])) or math.inf,
                flags=frozenset(fields["Flags"].split(",")),
                partition=values.given(fields["PartitionName"]),
                nodes=frozenset(() if "CoreIDs" in fields else values.hosts(fields["Nodes"])),
                licences=values.licences(fields["Licenses"]),
            )
    return found


def only_floating(reservations: Mapping[str, Reservation], unix_time: float) -> set[str]:
    """Return the nodes that are in a TIME_FLOAT reservation, and in no other that has begun.

    Slurm shows them as RESERVED, although such a reservation never begins and nobody can use it.
    """
    floating, begun = set[str](), set[str]()
    for each in reservations.values():
        if "TIME_FLOAT" in each.flags:
            floating |= each.nodes
        elif each.starts_at <= unix_time:
            begun |= each.nodes
    return floating - begun


def outlook(
    reservations: Mapping[str, Reservation],
    own_name: str,
    partitions: list[str],
    duration_s: float,
    unix_time: float,
) -> Outlook:
    """Return the outlook of a job in these partitions. `own_name` is the reservation that it asks for."""
    own = reservations.get(own_name)
    begin_at = 0.0
    if own_name and (own is None or own.flags.isdisjoint({"FLEX", "ANY_NODES"})):
        return Outlook(f"it runs only on the nodes of reservation {own_name}")
    if own and "FLEX" not in own.flags and own.starts_at > unix_time:
        begin_at = own.starts_at
    start = max(begin_at, unix_time)
    closed, licences, changes = {}, Counter[str](), [math.inf]
    excluded: frozenset[str] = frozenset()
    meets_maintenance = False
    for each in reservations.values():
        changes += (each.starts_at - duration_s, each.starts_at, each.ends_at)
        if each is own or each.ends_at <= start or start + duration_s <= each.starts_at:
            continue
        excluded |= each.nodes
        meets_maintenance |= "MAINT" in each.flags
        licences.update(each.licences)
        for name in partitions:
            if each.closes(name) and each.starts_at > unix_time:
                closed[name] = f"its time limit does not let it end before reservation {each.name} begins"
            elif each.closes(name):
                closed[name] = f"reservation {each.name} has all of partition {name}"
    valid_until = min(change for change in changes if change > unix_time)
    return Outlook(None, begin_at, closed, excluded, licences, valid_until, meets_maintenance)
