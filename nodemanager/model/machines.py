"""What a node has, and what can be bought."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

GPU = "gpu"
SPOT_FEATURE = "market=spot"
ANY_PARTITION = frozenset({"*"})
"""The partitions of an offer whose templates the scheduler does not have yet. It matches every job."""

Devices = tuple[tuple[str, int], ...]
"""Counted resources, sorted by name. A typed device counts twice: as `gpu` and as `gpu:a100`."""


class Detail(Protocol):
    """What a job needs beyond sums, such as one NUMA cell or a port. It is hashable.

    Only the scheduler's adapter knows what is in it, and in `free`, which describes a node's free resources.
    """

    def times(self, free: Any, most: int) -> int:
        """Return how many such jobs fit into `free`, one after another, up to `most`."""

    def taken_from(self, free: Any, count: int) -> Any:
        """Return what is left of `free` after `count` such jobs."""

    def shortfall(self, free: Any) -> str | None:
        """Return why not even one such job fits, as a clause about the machine."""


class Resources(NamedTuple):
    """What a job asks for, or what a node has."""

    cpus: float = 0
    """A whole number, unless the scheduler hands out fractions of a CPU. Its nodes are then given slightly
    more than they have, to absorb rounding."""
    memory_mib: int = 0
    devices: Devices = ()
    detail: Any = None
    """For a job, a Detail or None. For a node, the value that a job's Detail is tested against."""

    @property
    def gpus(self) -> int:
        return dict(self.devices).get(GPU, 0) if self.devices else 0


def gpus(count: int, kind: str | None = None) -> Devices:
    if not count:
        return ()
    return ((GPU, count), (f"{GPU}:{kind}", count)) if kind else ((GPU, count),)


class Machine(NamedTuple):
    """A node as the scheduler sees it when it is empty."""

    capacity: Resources
    threads_per_core: int = 1
    """The multiple in which jobs are given CPUs."""
    scratch_mib: int = 0
    """The size of the scratch disk. Each job is tested against it, but jobs do not use it up."""
    features: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    traits: Hashable = None
    """The facts that `JobComponent.rule` reads, such as labels. Unlike features, they are never repaired."""
    sockets: int = 1


class OfferKey(NamedTuple):
    """The name of an offer. The fields are keys of `explain --json`."""

    pool: str
    size: str
    spot: bool = False


@dataclass(frozen=True, slots=True)
class Offer:
    """A size that a pool can buy in one market, and the node that it is expected to become."""

    key: OfferKey
    cloud: str
    price: float
    machine: Machine
    weight: int
    """The node's Weight. The scheduler fills nodes of lower weight first."""
    templates: int
    """The number of placeholder nodes that the scheduler needs in order to accept jobs while none is up.
    The scheduler's adapter makes fewer if it has no room for so many."""
    priority: int = 0
    """The pool's `priority`, raised above that of all other pools if it has a reservation."""
    interruptions: float | None = None
    """For a spot offer, the share of its VMs that the cloud says it reclaims, if it says."""
    dominator: OfferKey | None = None
    """An offer whose templates stand for this one too, while this one has none."""
    template_weight: int | None = None
    """The Weight of its templates, if `weight` changes with the cloud's price."""
    prepaid: bool = False
    """Whether its VMs go into a reservation."""
    zoned: Mapping[str, Machine] = field(default_factory=dict, compare=False)
    """The machine in each zone, if the zone shows in a node's traits. `machine` then stands for any zone."""

    def machine_in(self, zone: str) -> Machine:
        return self.zoned.get(zone, self.machine)

    def described(self, machines: Mapping[str, Machine] | None) -> "Offer":
        """Return this offer with the machines that its entry in `Snapshot.machines` describes."""
        if not machines:
            return self
        return replace(self, machine=machines[""], zoned={zone: m for zone, m in machines.items() if zone})


def cluster_feature(cluster: str) -> str:
    return f"nodemanager={cluster}"


def size_feature(size: str) -> str:
    return f"instancetype={size}"


def market_feature(spot: bool) -> str:
    return SPOT_FEATURE if spot else "market=on_demand"
