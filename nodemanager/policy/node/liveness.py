"""What a cloud listing, a probe or the journal tells us about one node's VM.

A VM and its node are paired by name, never by address, because a new VM can get a dead one's address.
"""

import math

from nodemanager.model.fleet import CONFIRMATIONS, Node
from nodemanager.model.machines import SPOT_FEATURE, size_feature
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm, VmState
from nodemanager.settings.schema import Settings

ABSENCE_S = 60.0
"""The time for which listings must lack a VM that they once showed, before that alone is believed."""

_NOT_RUNNING = (VmState.STOPPED, VmState.TERMINATING)


def after_listing(node: Node, vms: tuple[Vm, ...], began_at_mono: float) -> Node:
    """Return the node after a complete listing of its cloud, in which `vms` have the node's name."""
    if vms and vms[0].state is VmState.TERMINATED:
        if node.record.cloud and node.record.vm_id in (None, vms[0].id):
            return _after_termination_by_cloud(node, vms[0])
        vms = ()
    if not vms:
        deadline = node.expected_until_mono
        if node.was_listed:
            deadline = min(deadline, began_at_mono + ABSENCE_S)
        return node._replace(
            listings_missing=_count_up(node.listings_missing),
            listings_not_running=_count_up(node.listings_not_running),
            expected_until_mono=deadline,
            overdue=began_at_mono > deadline,
        )
    running = any(vm.state not in _NOT_RUNNING for vm in vms)
    terminating = all(vm.state is VmState.TERMINATING for vm in vms)
    return node._replace(
        record=node.record if node.record.vm_id else node.record._replace(vm_id=vms[0].id),
        vms=vms,
        was_listed=True,
        listings_missing=0,
        listings_not_running=0 if running else _count_up(node.listings_not_running),
        expected_until_mono=math.inf,
        overdue=False,
        termination_accepted=terminating or (node.termination_accepted and vms == node.vms),
        failed_probes=0 if running else node.failed_probes,
    )


def _after_termination_by_cloud(node: Node, vm: Vm) -> Node:
    """A listing may lack a VM by mistake, but one that calls it terminated needs no confirmation."""
    return node._replace(
        record=node.record._replace(vm_id=vm.id),
        vms=(vm,),
        was_listed=True,
        listings_missing=CONFIRMATIONS,
        listings_not_running=CONFIRMATIONS,
        overdue=True,
        termination_accepted=True,
    )


def after_probe(node: Node, answered: bool) -> Node:
    """Return the node after an attempt to connect to its agent."""
    counts_as_failed = not answered and node.listings_not_running
    return node._replace(
        probes=_count_up(node.probes),
        has_answered=node.has_answered or answered,
        failed_probes=_count_up(node.failed_probes) if counts_as_failed else 0,
    )


def every_listing_counts(node: Node) -> bool:
    """Return whether the VM is unconfirmed, missing, stopped or terminating.

    For such a node even a listing that is identical to the last one is news.
    """
    if node.vm_is_gone:
        return False  # Its node may stay in the scheduler for the whole of a reservation.
    unconfirmed = not node.was_listed or node.expected_until_mono < math.inf
    return unconfirmed or node.listings_not_running > 0 or node.record.condemned


def needs_listing_soon(node: Node) -> bool:
    """Return whether the next listing will decide something for such a node, and is worth having early."""
    not_yet_overdue = node.listings_missing > 0 and not node.overdue
    return node.terminating or node.listings_not_running < CONFIRMATIONS or not_yet_overdue


def node_from_journal(record: NodeRecord, settings: Settings, now: Now) -> Node:
    """Return the node for a record that the journal says may be alive."""
    if not record.price:  # It was adopted while its size was not in the file. The size may be back.
        record = record._replace(price=_price(settings, record.pool, record.size, record.spot))
    age_s = max(now.unix - record.launched_at, 0)
    boot_ends = now.mono + settings.policy_of(record.pool).boot_timeout - age_s
    if record.vm_id is None:
        return Node(record, expected_until_mono=boot_ends)
    return Node(
        record,
        (vm_of_record(record, VmState.PENDING),),
        was_listed=record.ready_at is not None or record.condemned,
        expected_until_mono=max(boot_ends, now.mono + ABSENCE_S),
    )


def node_without_vm(report: NodeReport, ended: NodeRecord | None, settings: Settings, now: Now) -> Node:
    """Return the node for a scheduler node of ours whose VM, and so whose cloud, we do not know.

    `ended` is the record of that name which we had closed, if there is one.
    """
    features = report.machine.features
    sizes = (size for pool in settings.pools.values() for size in pool.sizes)
    size = next((size for size in sizes if size_feature(size) in features), "")
    spot = SPOT_FEATURE in features
    record = NodeRecord(report.name, "", "", size, _price(settings, "", size, spot), now.unix, spot=spot)
    finished = report.drain_state is DrainState.TERMINATING
    if ended:
        finished = finished or ended.condemned or bool(ended.ready_at)
        # With its pool known, it counts against that pool's limits too.
        record = record._replace(pool=ended.pool, size=ended.size, price=ended.price, zone=ended.zone)
    return Node(
        record._replace(condemned=finished),
        report=report,
        was_listed=finished or report.drain_state is not DrainState.STARTUP,
        expected_until_mono=now.mono + settings.policy.boot_timeout,
        termination_accepted=finished,
    )


def record_of_vm(vm: Vm, cloud: str, settings: Settings) -> NodeRecord:
    return NodeRecord(
        name=vm.name,
        cloud=cloud,
        pool=vm.pool,
        size=vm.size,
        price=_price(settings, vm.pool, vm.size, vm.spot),
        launched_at=vm.launched_at,
        token=vm.token,
        zone=vm.zone,
        spot=vm.spot,
        revision=vm.revision,
        vm_id=vm.id,
        on_demand_price=_price(settings, vm.pool, vm.size, spot=False) if vm.spot else 0.0,
    )


def vm_of_record(record: NodeRecord, state: VmState) -> Vm:
    return Vm(
        id=record.vm_id or "",
        name=record.name,
        state=state,
        launched_at=record.launched_at,
        pool=record.pool,
        size=record.size,
        token=record.token,
        revision=record.revision,
        zone=record.zone,
        spot=record.spot,
    )


def _count_up(count: int) -> int:
    return min(count + 1, CONFIRMATIONS)


def _price(settings: Settings, pool: str, size: str, spot: bool) -> float:
    """Return the size's price in its own pool, or else in any pool, or else zero."""
    for each in (settings.pools.get(pool), *settings.pools.values()):
        if each and (found := each.sizes.get(size)):
            return found.spot_price if spot and found.spot_price else found.price
    return 0.0
