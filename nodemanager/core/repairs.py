"""`policy.max_unhealthy`: keeps unhealthy nodes for `repair_pause` if much of their pool looks ill.

The cause is then probably elsewhere, and new nodes would not help.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nodemanager.core import clocks
from nodemanager.core.events import NodeAssessed
from nodemanager.core.state import ClusterState
from nodemanager.model.fleet import Cause, Node
from nodemanager.model.records import Kind
from nodemanager.policy.node.health import too_many_unhealthy

_REPAIRS = (Cause.UNHEALTHY, Cause.STUCK_COMPLETING)
_PAUSES = "repair pauses"
"""The key of the journal's fact."""


@dataclass(frozen=True, slots=True)
class _Pauses:
    """The end of each node's pause as the journal has it, so that a restart does not prolong it."""

    until_mono: dict[str, float]


def recover(state: ClusterState) -> None:
    if recalled := clocks.recall(state, _PAUSES, _Pauses):
        stored, shift_s = recalled
        state.repairs_paused_until_mono = {name: end + shift_s for name, end in stored.until_mono.items()}


def pause_if_too_many(state: ClusterState, may_go: Sequence[NodeAssessed]) -> None:
    """Update the pauses, given the current assessments that have a cause for a shutdown."""
    before = state.repairs_paused_until_mono
    paused = {name: end for name, end in before.items() if _awaits_assessment(state, name)}
    unhealthy = [assessed.node for assessed in may_go if assessed.assessment.cause in _REPAIRS]
    if unhealthy:
        paused |= _pauses_for(state, unhealthy)
    if paused != before:
        state.repairs_paused_until_mono = paused
        state.store(clocks.stamped(state, _PAUSES, _Pauses(paused)))


def _awaits_assessment(state: ClusterState, name: str) -> bool:
    """Return whether the node's monitor has yet to judge it as it is now, on fresh data."""
    entry = state.nodes.get(name)
    if entry is None or entry.node.leaving_for_good:
        return False
    assessed = entry.assessed
    return not assessed or not state.is_current(assessed.node) or assessed.timers.stale_from_mono is not None


def _pauses_for(state: ClusterState, unhealthy: list[Node]) -> dict[str, float]:
    before, paused = state.repairs_paused_until_mono, {}
    joined = [node for node in state.all_nodes() if node.report]
    pool_sizes = Counter(node.record.pool for node in joined)
    ill = Counter(node.record.pool for node in unhealthy)
    ill.update(node.record.pool for node in joined if node.shutdown and node.shutdown.cause in _REPAIRS)
    for pool in dict.fromkeys(node.record.pool for node in unhealthy):
        policy = state.settings.policy_of(pool)
        if not too_many_unhealthy(ill[pool], pool_sizes[pool], policy.max_unhealthy):
            continue
        names = [node.name for node in unhealthy if node.record.pool == pool]
        for name in names:
            paused[name] = before.get(name, state.now.mono + policy.repair_pause)
        if new := [name for name in names if name not in before]:
            reason = (
                f"{ill[pool]} of the {pool_sizes[pool]} nodes of pool {pool} look unhealthy, which is over "
                "policy.max_unhealthy, so they are not replaced"
            )
            state.log(Kind.PROBLEM, reason, new)
    return paused
