"""Operators' commands: holds, retirements, pauses and roll-outs. The journal keeps them across a restart."""

import difflib
import math
from collections.abc import Callable, Mapping
from typing import Any

from nodemanager.core import events, failures, scale_down
from nodemanager.core.actions import AnswerCommand, ReadSoon
from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState
from nodemanager.files.units import format_duration
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.records import Fact, Kind, Pause
from nodemanager.model.snapshot import DrainState, SetHold
from nodemanager.policy.node.protection import protected_reason

# The keys of the journal's facts, which released versions have written.
PAUSES = "pauses"
ROLLOUT = "rollout"
PENDING_COMMANDS = "orders"

OUTDATED = "its launch settings are outdated"


def handle_command(state: ClusterState, command: events.Command) -> None:
    """Carry out a command and reply with a sentence, or change nothing and reply with an error."""
    state.invalidate_plan()
    try:
        state.emit(AnswerCommand(_HANDLERS[type(command)](state, command)))
    except NodeManagerError as error:
        state.emit(AnswerCommand(error))


def recover(state: ClusterState, facts: Mapping[str, Any]) -> None:
    """Read the commands that are still in force from the journal's facts."""
    state.pauses = [Pause(*fields) for fields in facts.get(PAUSES, ())]
    state.rollout = facts.get(ROLLOUT)
    state.pending_commands = facts.get(PENDING_COMMANDS) or {}


def resume_pending(state: ClusterState) -> None:
    """Apply the holds and retirements that the scheduler did not show yet when the last daemon ended.

    Permission to kill jobs is not carried over: a forced retirement goes on as a normal one.
    """
    for name, pending in state.pending_commands.items():
        node = state.node(name)
        if node and "hold" in pending:
            node = node._replace(hold_request=SetHold(name, pending["hold"]))
            state.put_node(node)
        if node and "retire" in pending and not node.terminating:
            reason, overrides = pending["retire"]
            scale_down.begin(state, node, Shutdown(Cause.RETIRED, reason, overrides))


def confirm_holds(state: ClusterState) -> None:
    """Clear the hold requests that a read which has just arrived shows as made.

    An earlier read does not count, because an earlier and opposite request may have been in flight.
    """
    for name in state.pending_commands:
        node = state.node(name)
        if node and node.report and node.hold_request and node.hold_request.until == node.report.held_until:
            state.put_node(node._replace(hold_request=None))


def store_pending(state: ClusterState, *also: str) -> None:
    """Keep the journal's list of pending commands up to date. `also` names nodes that have just got one."""
    pending = {}
    for name in (*state.pending_commands, *also):
        node = state.node(name)
        if node and (unconfirmed := _unconfirmed(node)):
            pending[name] = unconfirmed
    if pending != state.pending_commands:
        state.pending_commands = pending
        state.store(Fact(PENDING_COMMANDS, pending or None))


def expire_pauses(state: ClusterState) -> None:
    over = [pause for pause in state.pauses if pause.until and state.now.has_reached(pause.until)]
    if over:
        _set_pauses(state, [pause for pause in state.pauses if pause not in over])
    for pause in over:
        _log(state, f"the pause of {_pools(pause.pool)} has ended")


def roll_out(state: ClusterState) -> None:
    """Retire outdated nodes a few at a time, the idle ones first, and no faster than new ones join."""
    if state.rollout is None:
        return
    outdated = _outdated(state)
    if not outdated:
        _set_rollout(state, None)
        _log(state, "no outdated node is left")
        return
    pools = {node.record.pool for node in outdated}
    booting = [
        node for node in state.all_nodes() if node.record.pool in pools and node.record.ready_at is None
    ]
    unavailable = [node for node in booting if not state.is_outdated(node)]
    unavailable += [node for node in outdated if node.leaving_for_good]
    # replacements.py retires the nodes whose jobs can be evicted.
    candidates = [node for node in to_roll_out(state) if not state.needs_replacement(node)]
    candidates.sort(key=lambda node: bool(node.report and node.report.busy))
    for node in candidates[: max(state.rollout - len(unavailable), 0)]:
        scale_down.begin(state, node, Shutdown(Cause.RETIRED, OUTDATED))


def to_roll_out(state: ClusterState) -> list[Node]:
    """Return the nodes that a roll-out has still to retire, and that nothing keeps."""
    if state.rollout is None:
        return []
    return [node for node in _outdated(state) if not node.leaving_for_good and _may_roll_out(state, node)]


def _hold(state: ClusterState, command: events.HoldNode) -> str:
    node = _find_node(state, command.node)
    if node.leaving_for_good:
        raise NodeManagerError(f"{node.name} is already leaving, and cannot be held")
    if node.shutdown:
        scale_down.cancel(state, node, "an operator holds it")
    until, span = math.inf, "until it is released"
    if command.duration_s is not None:
        until, span = (
            math.ceil(state.now.unix + command.duration_s),
            f"for {format_duration(command.duration_s)}",
        )
    _request_hold(state, node.name, until)
    return _log(state, f"held {span}; it still takes jobs", command.by, node.name)


def _release(state: ClusterState, command: events.ReleaseNode) -> str:
    node = _find_node(state, command.node)
    if node.held_until is None and SCHEDULER not in state.stale:
        return f"{node.name} is not held"
    _request_hold(state, node.name, None)
    return _log(state, "released", command.by, node.name)


def _retire(state: ClusterState, command: events.RetireNode) -> str:
    node = _find_node(state, command.node)
    report = node.report
    if report is None and SCHEDULER in state.stale:
        raise NodeManagerError(f"the scheduler has not said what {node.name} is doing; try again")
    if node.held_until is not None:
        raise NodeManagerError(f"{node.name} is held; release it first")
    if node.shutdown and node.shutdown.cause is Cause.LOST:
        return f"{node.name} is already leaving: {node.shutdown.reason}"
    cause = Cause.FORCED if command.force else Cause.RETIRED
    overrides = report.reason if report and report.drain_state is DrainState.EXTERNAL else None
    scale_down.begin(state, node, Shutdown(cause, f"{command.by} retired it", overrides, by_operator=True))
    when = ["after `nodemanager resume`"] if state.is_paused(node.record.pool) else []
    if command.force:
        when = [*(when or ["now"]), "ending its jobs"]
    elif report and report.evictable:
        when.append("once its jobs have moved or ended")
    else:
        when.append("once its jobs have ended")
    return _log(state, f"retired; it goes {', '.join(when)}", command.by, node.name)


def _retire_outdated(state: ClusterState, command: events.RetireOutdated) -> str:
    count = len(_outdated(state))
    if not count:
        return "no node is outdated"
    _set_rollout(state, command.max_unavailable)
    return _log(state, f"retiring {count} outdated nodes, {command.max_unavailable} at a time", command.by)


def _pause(state: ClusterState, command: events.PausePools) -> str:
    pools, now = state.settings.pools, state.now.unix
    if command.pool is not None and command.pool not in pools:
        raise InputError(f"there is no pool {command.pool}; the pools are {', '.join(pools)}")
    if command.until is not None and command.until <= now:
        raise InputError("the end of the pause is in the past")
    others = [pause for pause in state.pauses if pause.pool != command.pool]
    _set_pauses(state, [*others, Pause(command.pool, command.until, command.reason, command.by, now)])
    span = f" for {format_duration(command.until - now)}" if command.until else ""
    why = f": {command.reason}" if command.reason else ""
    return _log(state, f"paused {_pools(command.pool)}{span}{why}", command.by)


def _resume(state: ClusterState, command: events.ResumePools) -> str:
    rest = [] if command.pool is None else [pause for pause in state.pauses if pause.pool != command.pool]
    if any(pause.pool is None for pause in rest):
        raise NodeManagerError("all pools are paused; resume without --pool")
    if rest == state.pauses:
        return "nothing is paused" if command.pool is None else f"pool {command.pool} is not paused"
    _set_pauses(state, rest)
    return _log(state, f"resumed {_pools(command.pool)}", command.by)


def _reloaded(state: ClusterState, command: events.Reloaded) -> str:
    failures.allow_probes(state)
    clauses = ["reloaded the configuration"]
    if outdated := _outdated(state):
        clauses.append(f"{len(outdated)} nodes are outdated, which `nodemanager retire --outdated` replaces")
    if command.warning:
        clauses.append(command.warning)
    return _log(state, "; ".join(clauses), command.by)


_HANDLERS: dict[type[events.Command], Callable[[ClusterState, Any], str]] = {
    events.HoldNode: _hold,
    events.ReleaseNode: _release,
    events.RetireNode: _retire,
    events.RetireOutdated: _retire_outdated,
    events.PausePools: _pause,
    events.ResumePools: _resume,
    events.Reloaded: _reloaded,
}


def _log(state: ClusterState, what: str, by: str = "", name: str | None = None) -> str:
    """Log what a command did, store it if it is pending, and return the answer for the operator."""
    names = [name] if name else []
    state.log(Kind.COMMAND, what, names, by=by)
    store_pending(state, *names)
    return f"{name}: {what}" if name else what


def _find_node(state: ClusterState, name: str) -> Node:
    if node := state.node(name):
        return node
    if name in state.others:
        raise InputError(f"{name} is not a node that nodemanager booted")
    nearest = difflib.get_close_matches(name, state.nodes, n=1, cutoff=0.8)
    cure = f"did you mean {nearest[0]}?" if nearest else "`nodemanager status` lists them"
    raise InputError(f"there is no node {name}; {cure}")


def _unconfirmed(node: Node) -> dict[str, Any]:
    """Return the node's hold and retirement that the scheduler does not show yet, for the journal."""
    pending: dict[str, Any] = {"hold": node.hold_request.until} if node.hold_request else {}
    shown = node.terminating or (node.report and node.report.drain_state is DrainState.RETIRING)
    if node.shutdown and node.shutdown.cause in (Cause.RETIRED, Cause.FORCED) and not shown:
        pending["retire"] = [node.shutdown.reason, node.shutdown.overrides]
    return pending


def _outdated(state: ClusterState) -> list[Node]:
    return [node for node in state.all_nodes() if state.is_outdated(node)]


def _may_roll_out(state: ClusterState, node: Node) -> bool:
    """Keep an outdated node while its pool is paused, or while the new launch settings fail to boot."""
    pool = node.record.pool
    if state.is_paused(pool) or state.boot_breaker.distrusts(pool):
        return False
    return not protected_reason(node, state.policy_for(node))


def _request_hold(state: ClusterState, name: str, until: float | None) -> None:
    state.put_node(state.nodes[name].node._replace(hold_request=SetHold(name, until)))
    state.emit(ReadSoon())


def _set_pauses(state: ClusterState, pauses: list[Pause]) -> None:
    state.pauses = pauses
    state.store(Fact(PAUSES, [list(pause) for pause in pauses]))
    state.review_all_nodes()


def _set_rollout(state: ClusterState, max_unavailable: int | None) -> None:
    state.rollout = max_unavailable
    state.store(Fact(ROLLOUT, max_unavailable))


def _pools(pool: str | None) -> str:
    return f"pool {pool}" if pool else "all pools"
