"""Counts the pods in each topology domain: those that are bound, and those that a plan has placed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.machines import Machine
from nodemanager.schedulers.kubernetes.expected_nodes import UNNAMED
from nodemanager.schedulers.kubernetes.needs import PodProfile
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, ZONE, Traits
from nodemanager.schedulers.kubernetes.pod_index import ALL_PODS, PodIndex


class Host(NamedTuple):
    """A node that exists, is booting, or is only planned."""

    labels: Mapping[str, str]
    traits: Traits

    @classmethod
    def expected(cls, name: str, traits: Traits) -> "Host":
        """Return the host that an offer's machine will become. Those of one offer share their traits."""
        zone = {ZONE: traits.zones[0]} if len(traits.zones) == 1 else {}
        return cls({**dict(traits.labels), **zone, HOSTNAME: name}, traits)


def traits_of(machine: Machine) -> Traits:
    """Return the machine's traits. That of a VM whose size has left the file has none."""
    return machine.traits if isinstance(machine.traits, Traits) else Traits(UNNAMED, frozenset(), ())


class PlacedPod(NamedTuple):
    """A pod and its node."""

    id: str
    profile: PodProfile
    host: Host


class PlannedPods:
    """The pods that a plan has placed, filed under each of their labels and their anti-affinity terms."""

    def __init__(self) -> None:
        self._filed: dict[Hashable, list[PlacedPod]] = defaultdict(list)

    def add(self, pod: PlacedPod) -> None:
        for index_key in (ALL_PODS, *pod.profile.labels, *pod.profile.needs.anti_affinity):
            self._filed[index_key].append(pod)

    def under(self, index_key: Hashable) -> Sequence[PlacedPod]:
        return self._filed.get(index_key, ())


class PodCounts:
    """The counts of one plan. Each is made when it is first asked for, and afterwards only added to."""

    def __init__(self, pods: PodIndex, hosts: Mapping[str, Host], evicted: Collection[str]) -> None:
        self._pods, self._hosts, self._evicted, self.planned = pods, hosts, evicted, PlannedPods()
        self._counts: dict[Hashable, tuple[Counter[str], int]] = {}
        """Each count, and the number of planned pods under its index key that it has seen."""

    def by_domain(
        self, name: Hashable, key: str, index_key: Hashable, counts: Callable[[PlacedPod], bool]
    ) -> Counter[str]:
        """Count the pods under `index_key` that pass the test, by their node's label `key`.

        One `name` must always come with the same key, index_key and test.
        """
        planned = self.planned.under(index_key)
        if name in self._counts:
            found, seen = self._counts[name]
            pods = planned[seen:]
        else:
            found = Counter()
            pods = [*self._bound(index_key), *planned]
        found.update(pod.host.labels[key] for pod in pods if key in pod.host.labels and counts(pod))
        self._counts[name] = found, len(planned)
        return found

    def _bound(self, index_key: Hashable) -> Iterator[PlacedPod]:
        """Yield the pods on nodes, but not terminating ones, which will be gone before a VM has booted."""
        for pod in self._pods.placed_under(index_key):
            if pod.node in self._hosts and not pod.is_terminating and pod.id not in self._evicted:
                yield PlacedPod(pod.id, pod.profile, self._hosts[pod.node])
