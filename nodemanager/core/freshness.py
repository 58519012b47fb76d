"""Promise 6: which sources are too old to act on, and which calls are failing."""

import math

from nodemanager.core.entries import Problem
from nodemanager.core.events import SCHEDULER, CallEnded, Source, WentStale
from nodemanager.core.state import ClusterState
from nodemanager.model.records import Kind

_PROBLEM_LIFE_S = 600.0
"""The time after which a failure is forgotten. A failed write may never be repeated, and so never succeed."""


def source_name(source: Source) -> str:
    return "the scheduler" if source is SCHEDULER else f"cloud {source}"


def mark_fresh(state: ClusterState, source: Source) -> None:
    """Note that the source has just been read."""
    state.unheard.discard(source)
    if source not in state.stale:
        return
    was_logged = state.stale.pop(source)
    if was_logged:
        state.log(Kind.RECOVER, f"data from {source_name(source)} is fresh again")
    state.review_all_nodes()
    state.invalidate_plan()


def on_went_stale(state: ClusterState, event: WentStale) -> None:
    source = event.source
    state.stale[source] = True
    state.log(
        Kind.PROBLEM, f"{source_name(source)} could not be read for five polls; whatever depends on it waits"
    )
    state.review_all_nodes()
    state.invalidate_plan()
    if source is SCHEDULER:
        state.claims = state.claims.restarted()
    else:
        state.unheard.discard(source)  # One unreachable cloud must not stop the pools of the others.


def on_call_ended(state: ClusterState, event: CallEnded) -> None:
    if event.error is None:
        clear_problem(state, event.topic)
        return
    set_problem(state, event.topic, str(event.error))
    state.counts[event.counter] += 1
    # The journal says what is billed in that cloud. Without one, wait longer before buying elsewhere.
    if event.listed_cloud and state.journal_was_intact:
        state.unheard.discard(event.listed_cloud)


def set_problem(state: ClusterState, topic: str, message: str, *, lasting: bool = False) -> None:
    """Note a failure. Only the first of a run is logged. A `lasting` one is shown until it is cleared."""
    now = state.now.unix
    known = state.problems.pop(topic, None)
    if known is None or now - known.last_seen > _PROBLEM_LIFE_S:
        known = Problem(topic, message, now, now)
        state.log(Kind.PROBLEM, f"{topic} failed: {message}")
    state.problems[topic] = known._replace(message=message, last_seen=math.inf if lasting else now)


def clear_problem(state: ClusterState, topic: str) -> None:
    if state.problems.pop(topic, None):
        state.log(Kind.RECOVER, f"{topic} works again")


def open_problems(state: ClusterState) -> list[Problem]:
    since = state.now.unix - _PROBLEM_LIFE_S
    return [problem for problem in state.problems.values() if problem.last_seen > since]
