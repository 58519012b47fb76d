"""Works out what a job of sacct's needs on each node, from whichever fields the output has."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodemanager.files.tables import Row
from nodemanager.files.text import quoted
from nodemanager.simulator.traces.jobs import (
    DEFAULT_MIB_PER_CPU,
    NO_MEMORY,
    Doubt,
    not_read,
    not_replayed,
    share,
)
from nodemanager.simulator.traces.sacct import values
from nodemanager.simulator.traces.sacct.values import CUT, GPU, UNSET

CPU_FIELDS = ("reqcpus", "ncpus", "alloccpus")
TRES_FIELDS = ("reqtres", "alloctres")

_GRES_FIELDS = ("reqgres", "gres", "trespernode", "tres_per_node", "allocgres")
_IGNORED_FIELDS = ("Constraints", "Licenses", "Reservation", "ReqReservation", "SegmentSize")
_READ = {*CPU_FIELDS, *TRES_FIELDS, *_GRES_FIELDS, "reqmem", "gpus"}
_LOOKS_LIKE_A_NEED = re.compile(r"gpu|gres|mem|tmp|feature")
_HOSTS = re.compile(r"[^,\[]+(?:\[([\d,-]+)\][^,\[]*)?")
_MOST_THREADS_A_CORE = 2
_WHOLE_NODES = "far more CPUs were allocated than requested, as `--exclusive` does; the request is replayed"
_CUT_TRES = Doubt("sacct cut the TRES short, which may hide GPUs and memory; export with `-P`")
_SPREAD_WITHOUT_TOTALS = (
    "ReqTRES is for fewer nodes than were used, so any `--mem` or `--gres` for each node is read too low; "
    "export AllocTRES too"
)

_Tres = dict[str, float]


class Needs(NamedTuple):
    """What a job needs on each of its nodes. The last two fields are those of a Record."""

    cpus: int
    memory_mib: int
    gpus: int
    nodes: int
    caveats: tuple[str, ...]
    is_divisible: bool


def first_set(row: Row, fields: tuple[str, ...]) -> str | None:
    return next((field for field in fields if row.text(field).lower() not in UNSET), None)


def needs_of(row: Row) -> Needs:
    asked, given = (row.parse(field, values.tres, _Tres()) for field in TRES_FIELDS)
    # A request's node count is only a minimum: `sbatch -n 256` is recorded with `node=1`.
    fewest_nodes = int(asked.get("node", 0)) or row.parse("reqnodes", values.count, 0)
    used_nodes = int(given.get("node", 0)) or _used_nodes(row)
    nodes = max(fewest_nodes, used_nodes, 1)
    is_spread = used_nodes > fewest_nodes > 0

    all_cpus = _all_cpus(row, asked, given)
    given_cpus = given.get("cpu") or row.parse(first_set(row, CPU_FIELDS[1:]) or "ncpus", values.count, 0)
    had_whole_nodes = given_cpus > _MOST_THREADS_A_CORE * all_cpus
    if had_whole_nodes and asked and not row.text("reqtres").endswith(CUT):
        # Whole nodes come with all their GPUs, wanted or not.
        given = {kind: amount for kind, amount in given.items() if kind in asked}
    # The request's totals of `--mem` and `--gres` count only its minimum of nodes.
    totals = asked | given if is_spread else given | asked

    cpus = max(share(all_cpus, nodes), 1)
    memory = share(totals.get("mem", 0), nodes)
    if not memory or (is_spread and "mem" not in given):
        memory = _requested_mib(row, cpus, nodes) or memory
    gres, gres_gpus = _gres(row, nodes)
    gpus = share(totals.get(GPU, 0), nodes)
    if not gpus or (is_spread and GPU not in given):
        gpus = gres_gpus or share(row.integer("gpus", 0), nodes) or gpus

    caveats = list(dict.fromkeys(_ignored(row, asked | gres)))
    if not memory:
        caveats.append(NO_MEMORY)
    if had_whole_nodes:
        caveats.append(_WHOLE_NODES)
    stated = [row.text(field) for field in TRES_FIELDS if row.text(field)]
    if stated and all(text.endswith(CUT) for text in stated):
        caveats.append(_CUT_TRES)
    elif is_spread and not given:
        caveats.append(_SPREAD_WITHOUT_TOTALS)
    memory = memory or cpus * DEFAULT_MIB_PER_CPU
    return Needs(cpus, memory, gpus, nodes, tuple(caveats), is_spread or not used_nodes)


def _used_nodes(row: Row) -> int:
    """Return the number of nodes that the job ran on, or 0 if the row does not say."""
    if field := first_set(row, ("nnodes", "allocnodes")):
        return row.parse(field, values.count)
    if row.text("nodelist").endswith(CUT) or row.text("nodelist").lower().startswith("none"):
        return 0
    return row.parse("nodelist", _count_hosts, 0)


def _count_hosts(hostlist: str) -> int:
    total = 0
    for ranges in _HOSTS.findall(hostlist):
        for first, _, last in (each.partition("-") for each in ranges.split(",")):
            total += values.count(last) - values.count(first) + 1 if last else 1
    return total


def _all_cpus(row: Row, asked: _Tres, given: _Tres) -> int:
    cpus = asked.get("cpu") or row.parse("reqcpus", values.count, 0) or given.get("cpu")
    if cpus:
        return int(cpus)
    if field := first_set(row, CPU_FIELDS[1:]):
        return row.parse(field, values.count)
    if any(row.text(field).endswith(CUT) for field in TRES_FIELDS):
        raise row.error("sacct cut the TRES short to fit the column, and no other field gives the CPUs")
    raise row.error("no field gives the job's CPUs")


def _requested_mib(row: Row, cpus: int, nodes: int) -> int:
    """Return the MiB that ReqMem gives each node. Since Slurm 21.08 it is for the whole job."""
    mib, per = row.parse("reqmem", values.memory, (0.0, ""))
    if per == "c":
        return share(mib * cpus, 1)
    return share(mib, 1 if per == "n" else nodes)


def _gres(row: Row, nodes: int) -> tuple[_Tres, int]:
    """Return what the GRES fields of Slurm before 20.11 state, and the GPUs on each node."""
    if not (field := first_set(row, _GRES_FIELDS)):
        return {}, 0
    amounts, per = row.parse(field, values.gres)
    is_total = per == "job" or field == "allocgres"
    return amounts, share(amounts.get(GPU, 0), nodes if is_total else 1)


def _ignored(row: Row, asked: _Tres) -> Iterator[str]:
    for field in _IGNORED_FIELDS:
        if row.text(field.lower()).lower() not in (*UNSET, "0"):
            yield not_replayed(field)
    if row.text("exclusive").lower() not in (*UNSET, "no"):
        yield not_replayed("Exclusive")
    for kind, amount in asked.items():
        if amount and kind not in ("cpu", "mem", "node", GPU):
            yield not_replayed("a type of GPU" if kind.startswith(f"{GPU}:") else quoted(kind))
    for column in row.header.columns:
        if column not in _READ and _LOOKS_LIKE_A_NEED.search(column) and row.text(column):
            yield not_read(column)
