"""The nodes in the orders and sums that the planner needs, kept from one plan to the next."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.differences import differences
from nodemanager.policy.limits.ledger import Billing, billing_of

_name = attrgetter("name")
_filling_order = attrgetter("availability", "weight", "name")


class FleetIndex:
    """Our nodes and the site's own."""

    def __init__(self) -> None:
        self.ours: dict[str, NodeCapacity] = {}
        self.billing: Counter[Billing] = Counter()
        """The number of our nodes that count alike against the caps."""
        self.with_room: list[NodeCapacity] = []
        """The nodes that have a free CPU: those that are ready, draining and booting, each by Weight."""
        self.cordoned: list[NodeCapacity] = []
        """Our cordoned nodes that have a free CPU, by Weight."""
        self.drainable: dict[str, NodeCapacity] = {}
        """Our nodes that are up, and that a plan may have drained."""
        self.unused: set[str] = set()
        """Our nodes that have joined and have no job."""
        self.unneeded: set[str] = set()
        """Those of our nodes that may be drained, and that run only jobs which may not keep a node."""
        self._ours: Sequence[NodeCapacity] = ()
        self._others: Sequence[NodeCapacity] = ()

    def update(self, ours: Sequence[NodeCapacity], others: Sequence[NodeCapacity]) -> "FleetIndex":
        """Take in the nodes that have come, gone or changed since the last call."""
        if ours is self._ours and others is self._others:
            return self
        ours_gone, ours_come = _gone_and_come(self._ours, ours)
        others_gone, others_come = _gone_and_come(self._others, others)
        self._ours, self._others = ours, others
        for node in ours_gone:
            self._remove_ours(node)
        for node in ours_come:
            self._add_ours(node)
        for node in filter(_has_room, ours_gone + others_gone):
            nodes = self.cordoned if node.cordoned else self.with_room
            del nodes[bisect_left(nodes, _filling_order(node), key=_filling_order)]
        for node in filter(_has_room, ours_come + others_come):
            insort(self.cordoned if node.cordoned else self.with_room, node, key=_filling_order)
        return self

    def _add_ours(self, node: NodeCapacity) -> None:
        self.ours[node.name] = node
        self.billing[billing_of(node)] += 1
        if node.drainable and node.availability <= Availability.DRAINING:
            self.drainable[node.name] = node
        if node.unused:
            self.unused.add(node.name)
        if node.drainable and node.unneeded:
            self.unneeded.add(node.name)

    def _remove_ours(self, node: NodeCapacity) -> None:
        del self.ours[node.name]
        billing = billing_of(node)
        self.billing[billing] -= 1
        if not self.billing[billing]:
            del self.billing[billing]
        self.drainable.pop(node.name, None)
        self.unused.discard(node.name)
        self.unneeded.discard(node.name)


def _has_room(node: NodeCapacity) -> bool:
    return node.free.cpus > 0 and node.availability <= Availability.BOOTING


def _gone_and_come(
    old: Sequence[NodeCapacity], new: Sequence[NodeCapacity]
) -> tuple[list[NodeCapacity], list[NodeCapacity]]:
    gone: list[NodeCapacity] = []
    come: list[NodeCapacity] = []
    for in_old, in_new in differences(old, new, _name):
        gone += old[in_old]
        come += new[in_new]
    return gone, come
