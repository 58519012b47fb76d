"""Operators' orders that the scheduler does not show yet, kept so that a restart or a reload loses none."""

from collections.abc import Mapping
from typing import Any

from nodemanager.actors.context import Context
from nodemanager.actors.exits import Exits
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.records import Fact
from nodemanager.model.snapshot import DrainState, SetHold

ORDERS = "orders"


class Orders:
    def __init__(self, context: Context, exits: Exits, facts: Mapping[str, Any]) -> None:
        self._context, self._exits, self._fleet = context, exits, context.fleet
        self._pending: dict[str, dict[str, Any]] = facts.get(ORDERS) or {}

    def resume(self) -> None:
        """Leave to kill jobs is not carried over: a forced retirement goes on as an ordinary one."""
        for name, order in self._pending.items():
            if (node := self._fleet.nodes.get(name)) and "hold" in order:
                self._fleet.put(node := node._replace(hold_request=SetHold(name, order["hold"])))
            if node and "retire" in order and not node.record.condemned:
                self._exits.begin(node, Shutdown(Cause.RETIRED, *order["retire"]))

    def saw_read(self) -> None:
        """Only a read that arrives after an order settles it: an earlier, opposite one may be in flight."""
        for node in filter(None, map(self._fleet.nodes.get, self._pending)):
            if node.report and node.hold_request and node.hold_request.until == node.report.held_until:
                self._fleet.put(node._replace(hold_request=None))

    def review(self, *just_ordered: str) -> None:
        if self._pending or just_ordered:
            nodes = filter(None, map(self._fleet.nodes.get, (*self._pending, *just_ordered)))
            pending = {node.name: order for node in nodes if (order := _outstanding(node))}
            if pending != self._pending:
                self._pending = pending
                self._context.recorder.store(Fact(ORDERS, pending or None))


def _outstanding(node: Node) -> dict[str, Any]:
    order: dict[str, Any] = {"hold": node.hold_request.until} if node.hold_request else {}
    shown = node.record.condemned or (node.report and node.report.drain_state is DrainState.RETIRING)
    if node.shutdown and node.shutdown.cause in (Cause.RETIRED, Cause.FORCED) and not shown:
        order["retire"] = [node.shutdown.reason, node.shutdown.overrides]
    return order
