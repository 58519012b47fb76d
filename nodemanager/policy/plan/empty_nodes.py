"""Whether some nodes could run a job once their present jobs have ended."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from nodemanager.model.capacity import NodeCapacity
from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Machine
from nodemanager.policy.plan import fit


class EmptyNodes:
    """Some nodes as if they had no jobs. Like machines are tested together, since a fleet has few kinds."""

    def __init__(self, nodes: Iterable[NodeCapacity]) -> None:
        self._nodes = nodes

    def could_run(self, component: JobComponent) -> bool:
        cpus, memory, _, _ = fit.least(component)
        spread = fit.Spread(component)
        for machine, names in self._largest_first:
            has = machine.capacity
            if has.cpus < cpus or has.memory_mib < memory or fit.misfit(component, machine):
                continue
            for name in names:
                if fit.allows_node(component, name) and spread.add(machine, has) and spread.complete:
                    return True
        return False

    @cached_property
    def _largest_first(self) -> list[tuple[Machine, list[str]]]:
        names = defaultdict(list)
        for node in self._nodes:
            names[node.machine].append(node.name)
        return sorted(names.items(), key=lambda each: each[0].capacity[:3], reverse=True)
