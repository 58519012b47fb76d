"""An index of the nodes that take jobs, so that a search is quick in a fleet of thousands."""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import islice

from nodemanager.model.demand import JobComponent, Shape
from nodemanager.model.machines import Machine, Resources
from nodemanager.simulator.fakes.slurm.fit import Allocation, grant, may_use, spread
from nodemanager.simulator.fakes.slurm.state import ModelNode

_Key = tuple[Machine, Resources]
_Slot = tuple[int, int, ModelNode]


@dataclass(slots=True)
class _Bucket:
    """Identical nodes with the same free resources, in the order in which the scheduler fills them."""

    machine: Machine
    free: Resources
    slots: list[_Slot] = field(default_factory=list)
    grown_version: int = 0


class NodeIndex:
    """The nodes in service, grouped by their free resources. It is false when no node has a free CPU."""

    def __init__(self) -> None:
        self.version = 0
        """A counter that rises whenever a node with free resources is filed."""
        self._buckets: dict[_Key, _Bucket] = {}
        self._filed: dict[ModelNode, tuple[_Key, _Slot]] = {}
        self._serving: dict[Machine, dict[ModelNode, None]] = {}
        self._machines: dict[ModelNode, Machine] = {}

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def file(self, node: ModelNode) -> None:
        """Add a node to the index, or bring its entry up to date."""
        self.drop(node)
        node.outlook.clear()
        if not node.in_service:
            return
        self._machines[node] = node.machine
        self._serving.setdefault(node.machine, {})[node] = None
        if node.free.cpus and not node.completing:
            key, slot = (node.machine, node.free), (node.weight, node.index, node)
            # Reinsert the bucket: `gained` needs the buckets in the order in which they last grew.
            bucket = self._buckets.pop(key) if key in self._buckets else _Bucket(node.machine, node.free)
            self._buckets[key] = bucket
            self.version = bucket.grown_version = self.version + 1
            insort(bucket.slots, slot)
            self._filed[node] = key, slot

    def drop(self, node: ModelNode) -> None:
        if machine := self._machines.pop(node, None):
            peers = self._serving[machine]
            del peers[node]
            if not peers:
                del self._serving[machine]
        if filed := self._filed.pop(node, None):
            slots = self._buckets[filed[0]].slots
            del slots[bisect_left(slots, filed[1])]
            if not slots:
                del self._buckets[filed[0]]

    def gained(self, shape: Shape, since: int) -> bool:
        """Return whether the shape can use any resources that have become free since version `since`."""
        for bucket in reversed(self._buckets.values()):
            if bucket.grown_version <= since:
                break
            for component in shape:
                if grant(component, bucket.machine, bucket.free):
                    return True
        return False

    def suited(self, component: JobComponent) -> Iterator[ModelNode]:
        """Yield the nodes in service that could take the component if they were empty."""
        for machine, nodes in self._serving.items():
            if grant(component, machine, machine.capacity):
                yield from (node for node in nodes if may_use(component, node))

    def could_serve(self, component: JobComponent) -> bool:
        return next(islice(self.suited(component), component.min_nodes - 1, None), None) is not None

    def is_short_of_nodes(self, component: JobComponent) -> bool:
        return component.min_nodes > sum(
            len(nodes)
            for machine, nodes in self._serving.items()
            if not component.partitions or not component.partitions.isdisjoint(machine.partitions)
        )

    def has_free_cpus(self, node: ModelNode) -> bool:
        return node in self._filed

    def in_partitions(self, partitions: frozenset[str]) -> set[ModelNode]:
        return {node for node in self._filed if not partitions.isdisjoint(node.machine.partitions)}

    def count_by_free_resources(self) -> Counter[tuple[float, int]]:
        """Count the nodes that have each amount of free CPUs and memory."""
        counts: Counter[tuple[float, int]] = Counter()
        for bucket in self._buckets.values():
            counts[bucket.free[:2]] += len(bucket.slots)
        return counts

    def place(self, shape: Shape, barred: Set[ModelNode] = frozenset()) -> Allocation | None:
        """Choose nodes for a job, or return None. The lowest weight goes first, then the earliest to join."""
        taken: Allocation = {}
        for component in shape:
            avoid = barred | taken.keys() if taken else barred
            found = spread(component, self._candidates(component, avoid))
            if found is None and component.task_groups:
                # The nodes of lowest weight may be too small to hold the tasks within `max_nodes`.
                found = spread(
                    component, sorted(self._candidates(component, avoid), key=lambda node: -node.free.cpus)
                )
            if found is None:
                return None
            taken |= found
        return taken

    def _candidates(self, component: JobComponent, avoid: Set[ModelNode]) -> Iterator[ModelNode]:
        cpus, memory, _, _ = component.per_node
        fitting = [
            bucket.slots
            for (machine, free), bucket in self._buckets.items()
            if free[0] >= cpus and free[1] >= memory and grant(component, machine, free)
        ]
        if sum(map(len, fitting)) >= component.min_nodes:
            yield from (
                node for _, _, node in heapq.merge(*fitting) if node not in avoid and may_use(component, node)
            )
