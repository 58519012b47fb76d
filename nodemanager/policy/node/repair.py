"""What to change in the scheduler for a node that is staying, and whether a change is still due."""

from typing import NamedTuple, assert_never

from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import (
    Change,
    DrainState,
    Evict,
    NodeReport,
    Prepare,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
)


class Chore(NamedTuple):
    change: Change
    kind: Kind | None = None
    """None if it needs no line of its own in the log."""
    reason: str = ""


def tend(node: Node, offer: Offer | None, paused: bool, unix_time: float) -> Chore | None:
    report = node.report
    if report is None or not report.dynamic or report.drain_state is DrainState.UNKNOWN:
        return None
    if node.missing and report.drain_state in (DrainState.OPEN, DrainState.CORDONED) and not paused:
        reason = "the cloud does not show its VM running, so it takes no more jobs"
        return Chore(SetDrainState(node.name, DrainState.LOST, report.drain_state), Kind.LOST, reason)
    if node.hold_request:
        return Chore(node.hold_request)
    if report.held_until is not None and report.held_until <= unix_time + 1e-3:
        return Chore(SetHold(node.name, None), Kind.COMMAND, "its hold has ended")
    if offer is None or not node.record.cloud or report.drain_state is DrainState.EXTERNAL:
        return None
    if report.unprepared:
        return Chore(Prepare(node.name))
    if _may_open(node, report):
        change = SetDrainState(node.name, DrainState.OPEN, report.drain_state)
        if report.drain_state is DrainState.STARTUP:
            return Chore(change, Kind.OPEN, "it has joined")
        if report.drain_state is DrainState.LOST:
            return Chore(change, Kind.RECOVER, "its VM is listed again")
        return Chore(change)
    return _retune(report, offer)


def close_or_open(node: Node, closable: bool, claim: str | None) -> Chore | None:
    """For a node with no other chore. `claim` says what wants its room."""
    report = node.report
    if report is None or node.missing:
        return None
    if report.drain_state is DrainState.OPEN and closable and not claim:
        reason = "a small job could keep this dear node up long after its present jobs"
        return Chore(SetDrainState(node.name, DrainState.CORDONED, DrainState.OPEN), Kind.CORDON, reason)
    if report.drain_state is DrainState.CORDONED and (claim or not closable) and not report.down:
        reason = claim or ("it need no longer be closed" if report.busy else "its jobs have ended")
        return Chore(SetDrainState(node.name, DrainState.OPEN, DrainState.CORDONED), Kind.UNCORDON, reason)
    return None


def _may_open(node: Node, report: NodeReport) -> bool:
    closed_by_us = report.drain_state in (DrainState.STARTUP, DrainState.IDLE, DrainState.LOST)
    unfit = node.missing or node.record.condemned or node.in_unknown_state or report.invalid or report.down
    return closed_by_us and not unfit and not report.awaits


def _retune(report: NodeReport, offer: Offer) -> Chore | None:
    lacking = offer.machine.features - report.machine.features
    change = SetFeatures(report.name, report.machine.features | lacking, offer.weight)
    if lacking:
        return Chore(change, Kind.REPAIR, f"it lacks its features {', '.join(sorted(lacking))}")
    return Chore(change) if offer.weight != report.weight else None


def is_due(change: Change, report: NodeReport | None) -> bool:
    """Whether, by this report, the change is neither made already nor overtaken by events."""
    if report is None or not report.dynamic:
        return False
    match change:
        case SetDrainState():
            same_reason = report.drain_state is not DrainState.EXTERNAL or report.reason == change.seen_reason
            in_use = change.drain_state is DrainState.IDLE and (
                not report.empty or report.held_until is not None
            )
            needless = change.drain_state is DrainState.CORDONED and (
                not report.busy or report.held_until is not None
            )
            return report.drain_state is change.seen_state and same_reason and not in_use and not needless
        case SetDown():
            return not report.empty
        case Remove():
            return report.empty
        case SetFeatures():
            return not change.features <= report.machine.features or change.weight != report.weight
        case SetHold():
            return change.until != report.held_until
        case Prepare():
            return report.unprepared
        case Evict():
            return (
                report.busy
                and report.drain_state not in (DrainState.OPEN, DrainState.EXTERNAL)
                and report.held_until is None
            )
    assert_never(change)
