"""How a node looks to the planner, and to an operator."""

from enum import StrEnum

from nodemanager.model.fleet import Node
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.model.wishlist import Availability, NodeCapacity

_NO_MACHINE = Machine(Resources())


class NodeState(StrEnum):
    REQUESTED = "requested"
    BOOTING = "booting"
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"
    TERMINATING = "terminating"
    LOST = "lost"
    DRAINED = "drained"
    """By an administrator, or by the scheduler."""
    UNKNOWN = "unknown"


def state_of(node: Node) -> NodeState:
    report = node.report
    if node.record.condemned:
        return NodeState.TERMINATING
    if node.missing:
        return NodeState.LOST
    if node.shutdown:
        return NodeState.DRAINING
    if report is None or report.drain_state is DrainState.STARTUP:
        return NodeState.BOOTING if node.vms or report else NodeState.REQUESTED
    if report.drain_state is DrainState.UNKNOWN:
        return NodeState.UNKNOWN
    if report.drain_state is DrainState.EXTERNAL or report.down:
        return NodeState.DRAINED
    return NodeState.IDLE if report.empty else NodeState.BUSY


def berth_of(node: Node, offer: Offer | None, stalled: bool, cloud_is_fresh: bool) -> NodeCapacity:
    report = node.report
    availability = (
        Availability.UNAVAILABLE if stalled and not node.shutdown else _standing(node, cloud_is_fresh)
    )
    if report and not report.invalid and not (report.awaits and offer):
        machine, free = report.machine, report.free
        if offer and not offer.machine.features <= machine.features:
            # They are being repaired. Buying another node meanwhile would be churn.
            machine = machine._replace(
                features=machine.features | offer.machine.features,
                partitions=machine.partitions | offer.machine.partitions,
            )
    elif offer:
        machine, free = offer.machine_in(node.record.zone), offer.machine.capacity
    else:
        machine, free = _NO_MACHINE, Resources()
    reclaimable = (
        report is not None
        and report.empty
        and (
            availability is Availability.DRAINING
            or (availability is Availability.READY and report.drain_state is DrainState.OPEN)
        )
        and node.held_until is None
        and cloud_is_fresh
    )
    weight = report.weight if report else offer.weight if offer else 1
    if availability is Availability.BOOTING and node.rank:
        weight = node.rank
    price = node.record.price * max(len(node.vms), 1)
    return NodeCapacity(node.name, availability, machine, free, node.place, price, weight, reclaimable)


def berth_of_other(report: NodeReport) -> NodeCapacity:
    """Of a node that we did not boot."""
    serves = report.drain_state is DrainState.OPEN and not report.down and not report.invalid
    availability = Availability.READY if serves else Availability.UNAVAILABLE
    return NodeCapacity(report.name, availability, report.machine, report.free, weight=report.weight)


def _standing(node: Node, cloud_is_fresh: bool) -> Availability:
    report = node.report
    if node.record.condemned or (node.shutdown and not node.shutdown.cancellable):
        return Availability.LEAVING if report is None or report.empty else Availability.UNAVAILABLE
    if report is None:
        return Availability.BOOTING if _is_expected(node, cloud_is_fresh) else Availability.UNAVAILABLE
    if report.invalid and node.record.ready_at is None and node.held_until is None:
        return Availability.BOOTING  # As in `_is_expected`.
    if node.missing or report.down or report.invalid:
        return Availability.UNAVAILABLE
    if report.drain_state is DrainState.STARTUP:
        return Availability.BOOTING if node.record.cloud else Availability.UNAVAILABLE
    if report.drain_state not in (DrainState.OPEN, DrainState.CORDONED, DrainState.IDLE, DrainState.LOST):
        return Availability.UNAVAILABLE
    return Availability.DRAINING if node.shutdown else Availability.READY


def _is_expected(node: Node, cloud_is_fresh: bool) -> bool:
    """A booting VM is counted on until its exit begins, so that the breaker hears of a failure before a
    replacement is bought; and through a short absence from the listings, or each would buy another."""
    if (node.overdue and not node.vms) or (node.listings_not_running and node.held_until is not None):
        return False
    if node.record.ready_at is not None:
        return False  # It joined once and has been removed, and an agent does not join twice by itself.
    return bool(node.vms) or (node.launching and cloud_is_fresh)
