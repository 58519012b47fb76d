"""Promise 11: what one holder of the lease leaves to the next, and what a daemon that stands by shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nodemanager.core import offers
from nodemanager.core.commands import PAUSES
from nodemanager.core.state import ClusterState
from nodemanager.core.view import View
from nodemanager.model.lease import Handover, Standby
from nodemanager.model.records import Fact, Pause, RecoveredState
from nodemanager.model.times import Now
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.limits.inherited import INHERITED_SPEND

LEASE_NAME = "lease name"
"""The key of the journal's fact that says under which name its daemon last held the lease."""
_LONGEST_TEXT = 200


class Outgoing(NamedTuple):
    """What a daemon would leave to the next at this moment."""

    handover: Handover
    has_unlisted_launches: bool


def outgoing(state: ClusterState, name: str, now: Now) -> Outgoing:
    """`name` is the one under which the daemon holds the lease."""
    state.now = now
    pauses = (p._replace(reason=p.reason[:_LONGEST_TEXT], by=p.by[:_LONGEST_TEXT]) for p in state.pauses)
    spending = offers.spending(state)
    handover = Handover(name, tuple(pauses), spending.month.start, round(spending.spent, 6), now.unix)
    unsettled = (state.nodes[each].node for each in state.unsettled)
    return Outgoing(handover, any(node.record.cloud and not node.was_listed for node in unsettled))


def inherit(
    name: str, left: Handover | None, facts: Mapping[str, Any], last_acted_at: float, unix_time: float
) -> list[Fact]:
    """Return the facts with which a daemon that has gained the lease goes on from what was `left` in it.

    A pause that this daemon accepted since it last acted is kept, because the last holder never heard of it.
    """
    own_name = Fact(LEASE_NAME, name)
    if left is None or left.author == facts.get(LEASE_NAME):
        return [own_name]  # This journal is the source, and may be newer.
    own = [pause for fields in facts.get(PAUSES, ()) if (pause := Pause(*fields)).since > last_acted_at]
    pauses = {pause.pool: list(pause) for pause in (*left.pauses, *own)}
    spend = [left.month_start, left.spent, min(left.spent_until, unix_time)]
    return [own_name, Fact(PAUSES, list(pauses.values())), Fact(INHERITED_SPEND, spend)]


def recovered_with(recovered: RecoveredState, inherited: Sequence[Fact]) -> RecoveredState:
    facts = {fact.key: fact.value for fact in inherited}
    lacks_vms = not recovered.facts or INHERITED_SPEND in facts
    return replace(recovered, facts={**recovered.facts, **facts}, lacks_vms=lacks_vms)


def standing_by(view: View, standby: Standby, left: Handover | None) -> View:
    """Return the view of a daemon without the lease. If another holds it, the fleet is that one's to show."""
    if not standby.holder:
        return replace(view, standby=standby)
    spending = view.spending._replace(committed=0.0)
    if left and left.month_start == spending.month.start:
        spending = spending._replace(spent=left.spent)
    return replace(
        view,
        standby=standby,
        scheduler_stale=True,
        nodes=(),
        capacities=(),
        wishlist=Wishlist(),
        caps=(),
        failures=(),
        stuck_jobs=(),
        pauses=left.pauses if left else (),
        spending=spending,
    )
