"""What a listing, a probe or a start tells us about one node. Identity is the name, never an address."""

import math

from nodemanager.model.fleet import CONFIRMATIONS, Node
from nodemanager.model.machines import SPOT_FEATURE, size_feature
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.model.vms import Vm, VmState
from nodemanager.settings.schema import Policy, Settings

ABSENCE = 60.0
"""How long a VM that was listed must stay unlisted before that alone is believed."""

_LIFELESS = (VmState.STOPPED, VmState.TERMINATING)


def policy_of(settings: Settings, pool: str) -> Policy:
    return settings.pools[pool].policy if pool in settings.pools else settings.policy


def after_listing(node: Node, vms: tuple[Vm, ...], began: float) -> Node:
    """`vms` are those of its name in a complete listing of its cloud."""
    if not vms:
        deadline = min(node.expected_until_mono, began + ABSENCE) if node.listed else node.expected_until_mono
        return node._replace(
            listings_missing=min(node.listings_missing + 1, CONFIRMATIONS),
            listings_not_running=min(node.listings_not_running + 1, CONFIRMATIONS),
            expected_until_mono=deadline,
            overdue=began > deadline,
        )
    listings_not_running = (
        min(node.listings_not_running + 1, CONFIRMATIONS) if all(vm.state in _LIFELESS for vm in vms) else 0
    )
    return node._replace(
        record=node.record if node.record.vm_id else node.record._replace(vm_id=vms[0].id),
        vms=vms,
        listed=True,
        listings_missing=0,
        listings_not_running=listings_not_running,
        expected_until_mono=math.inf,
        overdue=False,
        termination_accepted=all(vm.state is VmState.TERMINATING for vm in vms)
        or (node.termination_accepted and vms == node.vms),
        failed_probes=node.failed_probes if listings_not_running else 0,
    )


def after_probe(node: Node, answered: bool) -> Node:
    return node._replace(
        probes=min(node.probes + 1, CONFIRMATIONS),
        answered=node.answered or answered,
        failed_probes=0
        if answered or not node.listings_not_running
        else min(node.failed_probes + 1, CONFIRMATIONS),
    )


def recalled(record: NodeRecord, boot_timeout: float, now: float, unix_time: float) -> Node:
    """A node that the journal says may be alive."""
    expected_until_mono = now + boot_timeout - max(unix_time - record.launched_at, 0)
    if record.vm_id is None:
        return Node(record, expected_until_mono=expected_until_mono)
    vm = Vm(record.vm_id, record.name, VmState.PENDING, record.launched_at, record.pool, record.size)
    return Node(
        record,
        (vm._replace(token=record.token, revision=record.revision, zone=record.zone, spot=record.spot),),
        listed=record.ready_at is not None or record.condemned,
        expected_until_mono=max(expected_until_mono, now + ABSENCE),
    )


def priced(record: NodeRecord, settings: Settings) -> NodeRecord:
    """One that was adopted while its size was not in the file has no price, until the size is back."""
    return record._replace(price=record.price or _price(settings, record.pool, record.size, record.spot))


def record_of_vm(vm: Vm, cloud: str, settings: Settings) -> NodeRecord:
    price = _price(settings, vm.pool, vm.size, vm.spot)
    launch = (vm.launched_at, vm.token, vm.zone, vm.spot, vm.revision)
    return NodeRecord(vm.name, cloud, vm.pool, vm.size, price, *launch, vm_id=vm.id)


def orphan(
    report: NodeReport, ended: NodeRecord | None, settings: Settings, now: float, unix_time: float
) -> Node:
    """A scheduler node of ours for which we know no VM, and so no cloud."""
    features = report.machine.features
    sizes = (size for pool in settings.pools.values() for size in pool.sizes)
    size = next((size for size in sizes if size_feature(size) in features), "")
    spot = SPOT_FEATURE in features
    finished = report.drain_state is DrainState.TERMINATING or bool(
        ended and (ended.condemned or ended.ready_at)
    )
    record = NodeRecord(report.name, "", "", size, _price(settings, "", size, spot), unix_time, spot=spot)
    if ended:  # It counts against its pool's limits too.
        record = record._replace(pool=ended.pool, size=ended.size, price=ended.price, zone=ended.zone)
    return Node(
        record._replace(condemned=finished),
        report=report,
        listed=finished or report.drain_state is not DrainState.STARTUP,
        expected_until_mono=now + settings.policy.boot_timeout,
        termination_accepted=finished,
    )


def _price(settings: Settings, pool: str, size: str, spot: bool) -> float:
    """Its own pool's price, else any pool's, else nothing is known."""
    for name in sorted(settings.pools, key=lambda name: name != pool):
        if found := settings.pools[name].sizes.get(size):
            return (spot and found.spot_price) or found.price
    return 0.0
