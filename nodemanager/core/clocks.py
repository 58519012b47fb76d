"""Stores the timers of nodes and claims in the journal, so that a restart does not start them again.

`stamped` and `recall` also serve the back-offs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from nodemanager.core.entries import NodeEntry
from nodemanager.core.state import NODE_CLOCKS, ClusterState
from nodemanager.model.records import Fact
from nodemanager.policy.node.timers import NodeTimers, start_timers
from nodemanager.policy.plan.charges import ClaimTimers, StoredClaims

CLAIMS = "claims"
"""The key of the journal's fact."""
T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_STORED_TIMERS = ("booting_since", "idle_since", "unused_since", "leaving_since", "completing_since")


@dataclass(frozen=True, slots=True)
class _Stamped:
    """A stored value, with the time of its storing on both clocks."""

    mono: float
    unix: float
    value: Any


@dataclass(frozen=True, slots=True)
class _StoredTimers:
    """A node's timers as the journal has them."""

    since_mono: dict[str, float]
    stopped: bool
    last_busy: float
    took_jobs: bool


def stamped(state: ClusterState, key: str, value: object) -> Fact:
    """Return the fact that stores a dataclass whose times are on the monotonic clock."""
    as_json = _adapter(type(value)).dump_python(value, mode="json")
    return Fact(key, {"mono": state.now.mono, "unix": state.now.unix, "value": as_json})


def recall(state: ClusterState, key: str, kind: type[T]) -> tuple[T, float] | None:
    """Return what an earlier daemon stored with `stamped`, and the seconds to add to its monotonic times.

    The monotonic clock starts again with the machine, and the wall clock can step. The shorter of the two
    intervals is believed, so that no timer runs out early. A damaged value counts as none.
    """
    if key not in state.recovered_facts:
        return None
    try:
        stored = _adapter(_Stamped).validate_python(state.recovered_facts[key])
        value = _adapter(kind).validate_python(stored.value)
    except ValidationError:
        return None
    intervals_s = state.now.mono - stored.mono, state.now.unix - stored.unix
    elapsed_s = min((each for each in intervals_s if each >= 0), default=0.0)
    return value, state.now.mono - elapsed_s - stored.mono


def first_timers(state: ClusterState, entry: NodeEntry) -> NodeTimers:
    """Return the timers with which a node's monitor starts: those of the last daemon, if it stored any."""
    node, report = entry.node, entry.node.report
    timers = start_timers(node, state.now)
    recalled = recall(state, NODE_CLOCKS + node.name, _StoredTimers)
    if recalled is None:
        return timers
    stored, shift_s = recalled
    entry.stored_clocks = stored
    if stored.stopped:
        shift_s = state.now.mono - state.recovered_facts[NODE_CLOCKS + node.name]["mono"]
    since: dict[str, Any] = {
        name: at_mono + shift_s for name, at_mono in stored.since_mono.items() if name in _STORED_TIMERS
    }
    if report and (report.unprepared or not report.awaits) and not node.in_unknown_state:
        since.pop("booting_since", None)  # The node has joined, and has only been waiting for a daemon.
    return timers._replace(
        first_idle_poll=state.poll, last_busy=stored.last_busy, took_jobs=stored.took_jobs, **since
    )


def store_timers(state: ClusterState, entry: NodeEntry, timers: NodeTimers) -> None:
    """Store the node's timers if they have changed. A busy node has none."""
    since_mono = {}
    for name in _STORED_TIMERS:
        since = getattr(timers, name)
        if since is not None:
            since_mono[name] = since + timers.stopped_s
    clocks = None
    if since_mono:
        stopped = timers.stale_from_mono is not None
        clocks = _StoredTimers(since_mono, stopped, timers.last_busy, timers.took_jobs)
    if clocks != entry.stored_clocks:
        entry.stored_clocks, key = clocks, NODE_CLOCKS + entry.node.name
        state.store(stamped(state, key, clocks) if clocks else Fact(key, None))


def forget_ended_nodes(state: ClusterState) -> None:
    """Delete the stored timers of nodes that the journal has no open record of."""
    for key in state.recovered_facts:
        if key.startswith(NODE_CLOCKS) and key.removeprefix(NODE_CLOCKS) not in state.nodes:
            state.store(Fact(key, None))


def keep_claims(state: ClusterState, claims: ClaimTimers) -> None:
    """Take the timers that a plan has left, and store them if they have changed."""
    state.claims = claims
    if state.has_journal and (to_store := claims.to_store()) != state.stored_claims:
        state.stored_claims = to_store
        state.store(stamped(state, CLAIMS, to_store))


def recover_claims(state: ClusterState) -> None:
    if recalled := recall(state, CLAIMS, StoredClaims):
        state.stored_claims, shift_s = recalled
        state.claims = ClaimTimers.restored(state.stored_claims, shift_s, state.now.mono)
