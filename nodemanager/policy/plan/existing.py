"""The free capacity of nodes, used up job by job in the order in which the scheduler would fill them."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from copy import copy
from functools import cached_property
from itertools import islice

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Resources
from nodemanager.model.wishlist import JobVerdict
from nodemanager.policy.plan import fit

_BLOCK = 32
"""The number of nodes that a search can pass over in one test."""


def one_node_component(shape: Shape) -> JobComponent | None:
    """Return the job's component, if it has only one and that needs just one node."""
    return shape[0] if len(shape) == 1 and shape[0].max_nodes == 1 and not shape[0].task_groups else None


class FreeCapacity:
    """What is still free on one node during a plan, and the jobs that the plan has put there.

    The amounts are plain fields, not a Resources, because a large plan tests them millions of times.
    """

    __slots__ = ("cpus", "detail", "device_count", "devices", "jobs", "memory", "node", "verdict")

    def __init__(self, node: NodeCapacity, free: Resources) -> None:
        self.node = node
        self.cpus, self.memory, self.devices, self.detail = free
        self.device_count = fit.device_count(self.devices)
        self.jobs: list[tuple[Job, int]] = []
        self.verdict: JobVerdict | None = None
        """The verdict that all one-node jobs on this node share."""

    @property
    def free(self) -> Resources:
        return Resources(self.cpus, self.memory, self.devices, self.detail)

    @property
    def label(self) -> str:
        """The node's name or, for a VM that has none yet, a text that no other node of the plan has."""
        return self.node.name or f"new VM {id(self)}"

    def copy(self) -> "FreeCapacity":
        other = FreeCapacity(self.node, self.free)
        other.jobs = self.jobs.copy()
        return other

    def take(self, needed: Resources, job: Job, copies: int = 1) -> None:
        cpus, memory, devices, detail = needed
        if devices or detail:
            _, _, self.devices, self.detail = fit.minus(self.free, needed, copies)
            self.device_count = fit.device_count(self.devices)
        self.cpus -= copies * cpus
        self.memory -= copies * memory
        self.jobs.append((job, copies))


Accepts = Callable[[FreeCapacity], bool]
"""A further test of a node that has room for a job."""


class FirstFit:
    """One component's search through the nodes. Capacity only shrinks, so it never looks back."""

    def __init__(
        self, component: JobComponent, index: "CapacityIndex", accepts: Accepts | None = None
    ) -> None:
        self.component, self._accepts = component, accepts
        self._nodes = index.all
        self._position = 0
        self._found: list[FreeCapacity] = []
        self._least = least = fit.least(component)
        devices = fit.device_count(least.devices)
        self._least_amounts = least.cpus, least.memory_mib, devices
        self._most_memory = index.most_memory(least.cpus, devices)
        self._mismatches = index.mismatches[fit.conditions(component)]
        names_nodes = bool(component.excluded) or component.only is not None
        self._needs_only_amounts = fit.is_uniform(component) and not (devices or least.detail or names_nodes)

    def claim(self, job: Job, copies: int) -> tuple[FreeCapacity, int] | None:
        """Put up to `copies` of a one-node job on the first node that holds any. Return it, and how many."""
        cpus, memory, devices = self._least_amounts
        nodes, position, most_memory = self._nodes, self._position, self._most_memory
        count = len(nodes)
        while position < count:
            block = position // _BLOCK
            while most_memory[block] < memory:
                block += 1
                position = block * _BLOCK
            start, end = position, (block + 1) * _BLOCK
            if end > count:
                end = count
            for position in range(start, end):
                node = nodes[position]
                if node.memory < memory or node.cpus < cpus or node.device_count < devices:
                    continue
                if (needed := self._need_on(node)) and (not self._accepts or self._accepts(node)):
                    self._position = position
                    if copies > 1:
                        copies = min(copies, fit.times(needed, node.free))
                    node.take(needed, job, copies)
                    return node, copies
            if end - start == _BLOCK:
                self._note_block(block)
            position = end
        self._position = count
        return None

    def onward(self, accepts: Accepts) -> "FirstFit":
        """Return a search with another test, from the first node that has room and passes this search's."""
        cpus, memory, _ = self._least_amounts
        for node in islice(self._nodes, self._position, None):
            has_room = node.cpus >= cpus and node.memory >= memory and self._need_on(node)
            if has_room and (not self._accepts or self._accepts(node)):
                break
            self._position += 1
        search = copy(self)
        search._accepts = accepts
        return search

    def every(self, most: int | None) -> list[FreeCapacity]:
        """Return all nodes that could be one of the component's, or the first `most` of them."""
        cpus, memory, _ = self._least_amounts
        nodes, start = self._nodes, self._position
        for block in range(start // _BLOCK, len(nodes) // _BLOCK + 1):
            if self._most_memory[block] >= memory:
                unseen = nodes[max(start, block * _BLOCK) : (block + 1) * _BLOCK]
                self._found += [node for node in unseen if node.memory >= memory and node.cpus >= cpus]
                self._note_block(block)
        self._position = len(nodes)
        untested = iter(self._found)
        with_amounts = (node for node in untested if node.memory >= memory and node.cpus >= cpus)
        with_room = list(islice(filter(self._need_on, with_amounts), most))
        self._found = [*with_room, *untested]
        return with_room

    def _note_block(self, block: int) -> None:
        """Note the most memory that a search like this can find in the block, once the block is complete."""
        nodes = self._nodes[block * _BLOCK : (block + 1) * _BLOCK]
        if len(nodes) == _BLOCK:
            cpus, _, devices = self._least_amounts
            able = [node.memory for node in nodes if node.cpus >= cpus and node.device_count >= devices]
            self._most_memory[block] = max(able) if able else -1

    def _need_on(self, free: FreeCapacity) -> Resources | None:
        """Return what the component would take of a node that has its least amounts, or None if unfit."""
        component, machine = self.component, free.node.machine
        mismatch = self._mismatches.get(id(machine))
        if mismatch is None:
            mismatch = self._mismatches[id(machine)] = bool(fit.mismatch(component, machine))
        if mismatch:
            return None
        if self._needs_only_amounts and machine.threads_per_core == 1:
            return self._least
        if not fit.allows_node(component, free.node.name):
            return None
        needed = fit.need(component, machine)
        return needed if fit.times(needed, free.free) else None


class CapacityIndex:
    """The nodes that can take jobs, in the order in which they are filled, with the searches' caches."""

    def __init__(self, nodes: list[FreeCapacity]) -> None:
        self.all = nodes
        self._most_memory: dict[tuple[float, int], list[float]] = {}
        self.mismatches: dict[Hashable, dict[int, bool]] = defaultdict(dict)
        """Results of `fit.mismatch`, by conditions and by the machine's identity, which is quick to hash."""
        self._first_fits: dict[JobComponent, FirstFit] = {}
        self._filtered_fits: dict[Accepts, FirstFit] = {}
        self._every_fits: dict[JobComponent, FirstFit] = {}
        self._by_shape_identity: dict[int, FirstFit | None] = {}
        """Like jobs mostly share one shape object, and every job outlives the plan."""

    def most_memory(self, cpus: float, devices: int) -> list[float]:
        """Return, for each block of nodes, the most free memory on one that had so many CPUs and devices.

        One component's search thus lets others pass over the block. It is infinite until one has looked.
        """
        if (cpus, devices) not in self._most_memory:
            self._most_memory[cpus, devices] = [math.inf] * (len(self.all) // _BLOCK + 1)
        return self._most_memory[cpus, devices]

    def copy(self) -> "CapacityIndex":
        return CapacityIndex([each.copy() for each in self.all if each.cpus > 0])

    def add(self, node: NodeCapacity) -> FreeCapacity:
        free = FreeCapacity(node, node.free)
        self.all.append(free)
        if node.name:
            self._by_name[node.name] = free
        if len(self.all) % _BLOCK == 0:
            for by_block in self._most_memory.values():
                by_block.append(math.inf)
        return free

    def withdraw(self, names: Collection[str]) -> None:
        """Leave nothing free on these nodes, because they are to be shut down."""
        for name in names:
            if free := self._by_name.get(name):
                free.cpus, free.memory, free.devices, free.detail = Resources()

    def is_claimed(self, name: str) -> bool:
        return name in self._by_name and bool(self._by_name[name].jobs)

    @cached_property
    def _by_name(self) -> dict[str, FreeCapacity]:
        return {each.node.name: each for each in self.all}

    def first_fit(self, shape: Shape, accepts: Accepts | None = None) -> FirstFit | None:
        """Return the search for a one-node job of this shape, or None for any other shape.

        One `accepts` must always come with the same shape.
        """
        if accepts:
            if accepts not in self._filtered_fits and one_node_component(shape):
                self._filtered_fits[accepts] = FirstFit(shape[0], self, accepts)
            return self._filtered_fits.get(accepts)
        try:
            return self._by_shape_identity[id(shape)]
        except KeyError:
            component = one_node_component(shape)
            search = self._search(self._first_fits, component) if component else None
            self._by_shape_identity[id(shape)] = search
            return search

    def every(self, component: JobComponent, most: int | None = None) -> list[FreeCapacity]:
        """Return all nodes that could be one of the component's, or the first `most` of them."""
        return self._search(self._every_fits, component).every(most)

    def _search(self, searches: dict[JobComponent, FirstFit], component: JobComponent) -> FirstFit:
        return searches.get(component) or searches.setdefault(component, FirstFit(component, self))
