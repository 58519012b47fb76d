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
from nodemanager.model.times import Now
from nodemanager.model.wishlist import Claim
from nodemanager.policy.node.health import lacks_gpus


class NodeChange(NamedTuple):
    """A change to make in the scheduler, and what to log about it."""

    change: Change
    kind: Kind | None = None
    """The kind of decision to log. None if the change needs no line of its own."""
    reason: str = ""


def desired_change(node: Node, offer: Offer | None, paused: bool, now: Now) -> NodeChange | None:
    """Return the most urgent change that the node needs: a drain if its VM is missing, a hold, an undrain,
    or the repair of its features."""
    report = node.report
    if report is None or not report.dynamic:
        return None
    state = report.drain_state
    if node.missing and state in (DrainState.OPEN, DrainState.CORDONED) and not paused:
        reason = "the cloud does not list its VM as running, so it takes no more jobs"
        return NodeChange(SetDrainState(node.name, DrainState.LOST, state), Kind.LOST, reason)
    if node.hold_request:
        return NodeChange(node.hold_request)
    if report.held_until is not None and now.has_reached(report.held_until):
        return NodeChange(SetHold(node.name, None), Kind.COMMAND, "its hold has ended")
    if offer is None or not node.record.cloud or state is DrainState.EXTERNAL:
        return None
    if report.unprepared:
        return NodeChange(Prepare(node.name))
    if may_undrain(node, report) and not lacks_gpus(node, offer):
        undrain = SetDrainState(node.name, DrainState.OPEN, state)
        if state is DrainState.STARTUP:
            return NodeChange(undrain, Kind.OPEN, "it has joined")
        if state is DrainState.LOST:
            return NodeChange(undrain, Kind.RECOVER, "its VM is listed again")
        return NodeChange(undrain)
    return repair_features(report, offer)


def cordon_change(node: Node, may_cordon: bool, claim: Claim | None) -> NodeChange | None:
    """Cordon a node that may be cordoned and that no job claims, and uncordon it when either changes."""
    report = node.report
    if report is None or node.missing:
        return None
    if report.drain_state is DrainState.OPEN and may_cordon and not claim:
        reason = (
            "cordoned, so that it gets only the jobs that are expected to cost less here than on a new VM "
            "(policy.close_after)"
        )
        return NodeChange(SetDrainState(node.name, DrainState.CORDONED, DrainState.OPEN), Kind.CORDON, reason)
    if report.drain_state is DrainState.CORDONED and (claim or not may_cordon) and not report.down:
        reason = "policy.close_after no longer applies to it" if report.busy else "its jobs have ended"
        uncordon = SetDrainState(node.name, DrainState.OPEN, DrainState.CORDONED)
        return NodeChange(uncordon, Kind.UNCORDON, claim.reason if claim else reason)
    return None


def may_undrain(node: Node, report: NodeReport) -> bool:
    """Return whether the node's drain is one of ours that has no more purpose, and it is fit for jobs."""
    drained_by_us = report.drain_state in (
        DrainState.STARTUP,
        DrainState.IDLE,
        DrainState.LIMIT,
        DrainState.UNDERUSED,
        DrainState.LOST,
    )
    unfit = node.missing or node.terminating or node.in_unknown_state or report.invalid or report.down
    return drained_by_us and not unfit and not report.awaits


def repair_features(report: NodeReport, offer: Offer) -> NodeChange | None:
    """Put back the features and the Weight of the node's offer, which a controller's restart can wipe."""
    lacking = offer.machine.features - report.machine.features
    change = SetFeatures(report.name, report.machine.features | lacking, offer.weight)
    if lacking:
        return NodeChange(change, Kind.REPAIR, f"it lacks its features {', '.join(sorted(lacking))}")
    return NodeChange(change) if offer.weight != report.weight else None


def is_due(change: Change, report: NodeReport | None) -> bool:
    """Return whether, by this report, the change has neither been made already nor been overtaken."""
    if report is None or not report.dynamic:
        return False
    match change:
        case SetDrainState():
            return _drain_state_is_due(change, report)
        case SetDown():
            return not report.empty
        case Remove():
            return report.empty and not report.condition.is_reservation
        case SetFeatures():
            return not change.features <= report.machine.features or change.weight != report.weight
        case SetHold():
            return change.until != report.held_until
        case Prepare():
            return report.unprepared
        case Evict():
            drained_by_us = report.drain_state not in (DrainState.OPEN, DrainState.EXTERNAL)
            return report.busy and drained_by_us and report.held_until is None
    assert_never(change)


def _drain_state_is_due(change: SetDrainState, report: NodeReport) -> bool:
    if report.drain_state is not change.seen_state:
        return False
    if report.drain_state is DrainState.EXTERNAL and report.reason != change.seen_reason:
        return False
    if change.drain_state is DrainState.IDLE:
        return report.empty and report.held_until is None
    if change.drain_state in (DrainState.LIMIT, DrainState.UNDERUSED):
        return report.held_until is None
    if change.drain_state is DrainState.CORDONED:
        return report.busy and report.held_until is None
    return True
