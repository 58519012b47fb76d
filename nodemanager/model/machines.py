"""What a node has, and what can be bought."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

GPU = "gpu"
SPOT_FEATURE = "market=spot"

Devices = tuple[tuple[str, int], ...]
"""Counted resources, sorted by name. A typed device counts twice: as `gpu` and as `gpu:a100`."""


class Detail(Protocol):
    """What a job needs beyond sums, such as one NUMA cell or a port. It is hashable.

    Only the scheduler's adapter knows what is in it, and in `free`, the detail of a node's free room.
    """

    def times(self, free: Any, most: int) -> int:
        """How many such jobs fit there, one after another, up to `most`."""

    def taken_from(self, free: Any, count: int) -> Any:
        """What is left after so many."""

    def shortfall(self, free: Any) -> str | None:
        """Why not even one fits, as a clause about the machine."""


class Resources(NamedTuple):
    cpus: float = 0
    """Whole, unless the scheduler shares CPUs finely. Its nodes then have a hair more, to absorb rounding."""
    memory_mib: int = 0
    devices: Devices = ()
    detail: Any = None
    """Of a job, a Detail or None. Of a node, what that is tested against."""

    @property
    def gpus(self) -> int:
        return dict(self.devices).get(GPU, 0)


def gpus(count: int, kind: str | None = None) -> Devices:
    if not count:
        return ()
    return ((GPU, count), (f"{GPU}:{kind}", count)) if kind else ((GPU, count),)


class Machine(NamedTuple):
    """A node as the scheduler sees it when it is empty."""

    capacity: Resources
    threads_per_core: int = 1
    """Jobs are given CPUs in multiples of this."""
    scratch_mib: int = 0
    """A threshold that each job is tested against; it is not used up."""
    features: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    traits: Hashable = None
    """What `JobComponent.rule` reads. Unlike features, they are never repaired."""


class OfferKey(NamedTuple):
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
    """The scheduler fills nodes of lower weight first."""
    templates: int
    """How many placeholders the scheduler needs in order to accept jobs for it at zero nodes."""
    zoned: Mapping[str, Machine] = field(default_factory=dict, compare=False)
    """Where the zone shows in a node's traits, `machine` stands for any zone, and these for each."""

    def machine_in(self, zone: str) -> Machine:
        return self.zoned.get(zone, self.machine)

    def described(self, machines: Mapping[str, Machine] | None) -> "Offer":
        """As an entry of `Snapshot.machines` says."""
        if not machines:
            return self
        return replace(self, machine=machines[""], zoned={zone: m for zone, m in machines.items() if zone})


def cluster_feature(cluster: str) -> str:
    return f"nodemanager={cluster}"


def size_feature(size: str) -> str:
    return f"instancetype={size}"
