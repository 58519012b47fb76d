"""How a node looks to the planner, and to an operator."""

from enum import StrEnum

from nodemanager.model.fleet import Node
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.model.snapshot import Mark, NodeReport
from nodemanager.model.wishlist import Berth, Standing

_NO_MACHINE = Machine(Resources())


class State(StrEnum):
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


def state_of(node: Node) -> State:
    report = node.report
    if node.record.condemned:
        return State.TERMINATING
    if node.missing:
        return State.LOST
    if node.exit:
        return State.DRAINING
    if report is None or report.mark is Mark.GATE:
        return State.BOOTING if node.vms or report else State.REQUESTED
    if report.mark is Mark.UNKNOWN:
        return State.UNKNOWN
    if report.mark is Mark.FOREIGN or report.down:
        return State.DRAINED
    return State.IDLE if report.empty else State.BUSY


def berth_of(node: Node, offer: Offer | None, stalled: bool, cloud_is_fresh: bool) -> Berth:
    report = node.report
    standing = Standing.OUT if stalled and not node.exit else _standing(node, cloud_is_fresh)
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
    spare = (
        report is not None
        and report.empty
        and (standing is Standing.DRAINING or (standing is Standing.UP and report.mark is Mark.OPEN))
        and node.held_until is None
        and cloud_is_fresh
    )
    weight = report.weight if report else offer.weight if offer else 1
    if standing is Standing.COMING and node.rank:
        weight = node.rank
    price = node.record.price * max(len(node.vms), 1)
    return Berth(node.name, standing, machine, free, node.place, price, weight, spare)


def berth_of_other(report: NodeReport) -> Berth:
    """Of a node that we did not boot."""
    serves = report.mark is Mark.OPEN and not report.down and not report.invalid
    standing = Standing.UP if serves else Standing.OUT
    return Berth(report.name, standing, report.machine, report.free, weight=report.weight)


def _standing(node: Node, cloud_is_fresh: bool) -> Standing:
    report = node.report
    if node.record.condemned or (node.exit and not node.exit.cancellable):
        return Standing.LEAVING if report is None or report.empty else Standing.OUT
    if report is None:
        return Standing.COMING if _is_expected(node, cloud_is_fresh) else Standing.OUT
    if report.invalid and node.record.ready_at is None and node.held_until is None:
        return Standing.COMING  # As in `_is_expected`.
    if node.missing or report.down or report.invalid:
        return Standing.OUT
    if report.mark is Mark.GATE:
        return Standing.COMING if node.record.cloud else Standing.OUT
    if report.mark not in (Mark.OPEN, Mark.CLOSED, Mark.IDLE, Mark.LOST):
        return Standing.OUT
    return Standing.DRAINING if node.exit else Standing.UP


def _is_expected(node: Node, cloud_is_fresh: bool) -> bool:
    """A booting VM is counted on until its exit begins, so that the breaker hears of a failure before a
    replacement is bought; and through a short absence from the listings, or each would buy another."""
    if (node.overdue and not node.vms) or (node.lifeless and node.held_until is not None):
        return False
    if node.record.ready_at is not None:
        return False  # It joined once and has been removed, and an agent does not join twice by itself.
    return bool(node.vms) or (node.launching and cloud_is_fresh)
