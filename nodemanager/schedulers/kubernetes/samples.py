"""What the last real nodes of one offer were like, and what most of them agree on."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from nodemanager.schedulers.kubernetes.amounts import Amounts, frozen
from nodemanager.schedulers.kubernetes.needs import Port
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.placement import Taint

T = TypeVar("T")

KEPT, MAJORITY = 3, 2
FIRST_RETRY_S = 3600.0
_LONGEST_RETRY_S = 86400.0


@dataclass(frozen=True)
class Sample:
    """One new node's labels, taints and resources, and what its static pods take. The journal stores it."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: Amounts
    static_requests: Amounts = ()
    static_ports: tuple[Port, ...] = ()
    name: str = ""
    uid: str = ""


@dataclass
class Samples:
    """The last nodes of one offer, oldest first. The journal stores this."""

    nodes: list[Sample] = field(default_factory=list)
    sampled_at: float = 0.0
    retries: int = 0

    def add(self, sample: Sample) -> None:
        """Take in a node. One that has been sampled before is still counted once."""
        if all(each.uid != sample.uid for each in self.nodes):
            self.nodes, self.sampled_at = [*self.nodes, sample][-KEPT:], time.time()

    def follow(self, nodes: Mapping[str, KubeNode], lasting: Sequence[Taint]) -> None:
        """Update each sample from its node: drop taints that proved temporary, and add late resources."""
        for index, sample in enumerate(self.nodes):
            if (node := nodes.get(sample.name)) and node.uid == sample.uid:
                kept = tuple(taint for taint in sample.taints if taint in node.taints or taint in lasting)
                most = Counter(dict(sample.allocatable)) | Counter(dict(node.allocatable))
                self.nodes[index] = replace(sample, taints=kept, allocatable=frozen(most))

    def consensus(self, configured: Sample) -> Sample:
        """Return what two of the last three nodes agree on. The configuration stands in for missing ones."""
        if len(self.nodes) < MAJORITY:
            return configured
        votes = [*[configured] * (KEPT - len(self.nodes)), *self.nodes]
        return Sample(
            configured.labels | dict(_shared(each.labels.items() for each in votes)),
            _shared(each.taints for each in votes),
            _median([each.allocatable for each in votes]),
            _median([each.static_requests for each in votes]),
            _shared(each.static_ports for each in votes),
        )

    def may_retry(self) -> bool:
        """Return whether the consensus is old enough to be worth a VM that tests it."""
        wait_s = min(FIRST_RETRY_S * 2.0 ** min(self.retries, 16), _LONGEST_RETRY_S)
        return len(self.nodes) >= MAJORITY and abs(time.time() - self.sampled_at) >= wait_s

    def retry(self) -> None:
        """Keep only the newest node, so that the next one decides between it and the configuration."""
        self.nodes, self.retries = self.nodes[-1:], self.retries + 1


def _shared(votes: Iterable[Iterable[T]]) -> tuple[T, ...]:
    counts = Counter(each for vote in votes for each in vote)
    return tuple(each for each, count in counts.items() if count >= MAJORITY)


def _median(votes: Sequence[Amounts]) -> Amounts:
    amounts = [dict(vote) for vote in votes]
    names = {name for each in amounts for name in each}
    return frozen({name: sorted(each.get(name, 0) for each in amounts)[KEPT // 2] for name in names})
