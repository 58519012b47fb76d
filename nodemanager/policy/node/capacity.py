"""Turns a node into what the planner needs to know of it: its free resources, and how soon it takes jobs."""

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.fleet import Cause, Node
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.model.snapshot import Condition, DrainState, NodeReport
from nodemanager.policy.node.health import lacks_gpus

_WE_CAN_UNDRAIN = (
    DrainState.OPEN,
    DrainState.CORDONED,
    DrainState.IDLE,
    DrainState.LIMIT,
    DrainState.UNDERUSED,
    DrainState.LOST,
)


def capacity_of(
    node: Node,
    offer: Offer | None,
    *,
    stalled: bool = False,
    fresh: bool = True,
    paused: bool = False,
    protected: bool = False,
    unneeded: bool = False,
) -> NodeCapacity:
    """Return the capacity of one of our nodes.

    `stalled` and `unneeded` are from its latest Assessment. `fresh` says that the scheduler and the node's
    cloud have been read lately.
    """
    report = node.report
    availability = Availability.UNAVAILABLE if stalled and not node.shutdown else availability_of(node, fresh)
    if availability is Availability.LEAVING and protected:
        availability = Availability.UNAVAILABLE
    machine, free = _resources(node, offer)
    weight = offer.weight if offer else 1
    drainable = fresh and not paused and not protected and not node.in_unknown_state
    reclaimable = unused = cordoned = False
    if report:
        weight = report.weight
        ready = availability is Availability.READY
        in_service = ready and report.drain_state is DrainState.OPEN
        if report.empty and (in_service or availability is Availability.DRAINING):
            reclaimable = drainable
        has_joined = availability is not Availability.BOOTING and node.record.ready_at is not None
        unused = has_joined and report.empty and not node.leaving_for_good and not node.missing
        cordoned = ready and report.busy and report.drain_state is DrainState.CORDONED
    if availability is Availability.BOOTING and node.rank:
        weight = node.rank
    price = node.record.price * max(len(node.vms), 1)
    return NodeCapacity(
        node.name,
        availability,
        machine,
        free,
        node.place,
        price,
        weight,
        reclaimable,
        cordoned,
        drainable=drainable,
        unused=unused,
        reserved=report is not None and report.condition is Condition.RESERVED,
        drained_for_limit=node.shutdown is not None and node.shutdown.cause is Cause.LIMIT,
        unneeded=unneeded,
    )


def capacity_of_other(report: NodeReport) -> NodeCapacity:
    """Return the capacity of a node that we did not boot."""
    in_service = report.drain_state is DrainState.OPEN and not report.down and not report.invalid
    in_service = in_service and report.condition is Condition.NORMAL
    availability = Availability.READY if in_service else Availability.UNAVAILABLE
    return NodeCapacity(report.name, availability, report.machine, report.free, weight=report.weight)


def availability_of(node: Node, fresh: bool) -> Availability:
    report = node.report
    if node.leaving_for_good:
        if node.vm_is_gone and report and report.empty:
            return Availability.GONE
        return Availability.LEAVING if report is None or report.empty else Availability.UNAVAILABLE
    if report is None:
        return Availability.BOOTING if is_expected_to_join(node, fresh) else Availability.UNAVAILABLE
    if report.invalid and node.record.ready_at is None and node.held_until is None:
        return Availability.BOOTING  # Until its shutdown begins, for the reason in `is_expected_to_join`.
    if node.missing or report.down or report.invalid:
        return Availability.UNAVAILABLE
    if report.drain_state is DrainState.STARTUP:
        return Availability.BOOTING if node.record.cloud else Availability.UNAVAILABLE
    if report.drain_state not in _WE_CAN_UNDRAIN or report.condition is not Condition.NORMAL:
        return Availability.UNAVAILABLE
    if node.in_unknown_state and (node.shutdown or report.drain_state is not DrainState.OPEN):
        return Availability.UNAVAILABLE  # It would not be undrained.
    return Availability.DRAINING if node.shutdown else Availability.READY


def is_expected_to_join(node: Node, fresh: bool) -> bool:
    """Return whether the planner may count on a node that the scheduler does not have yet.

    A booting VM is counted on until its shutdown begins, so that the boot breaker hears of a failure before
    a replacement is bought. It is counted on while listings briefly lack it, or each gap would buy another.
    """
    if node.overdue and not node.vms:
        return False
    if node.listings_not_running and node.held_until is not None:
        return False
    if node.record.ready_at is not None:
        return False  # It joined once and has been removed, and an agent does not join twice by itself.
    return bool(node.vms) or (node.launching and fresh)


def _resources(node: Node, offer: Offer | None) -> tuple[Machine, Resources]:
    """Return the node's machine and what is free on it: as reported, or else as its offer promises."""
    report = node.report
    if report and not report.invalid and not (report.awaits and offer) and not lacks_gpus(node, offer):
        machine = report.machine
        if offer and not offer.machine.features <= machine.features:
            # The lost features are being put back. Buying another node meanwhile would be churn.
            machine = machine._replace(
                features=machine.features | offer.machine.features,
                partitions=machine.partitions | offer.machine.partitions,
            )
        return machine, report.free
    if offer:
        return offer.machine_in(node.record.zone), offer.machine.capacity
    return Machine(Resources()), Resources()
