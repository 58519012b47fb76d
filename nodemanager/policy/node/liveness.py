"""What a listing, a probe or a start tells us about one node. Identity is the name, never an address."""

import math

from nodemanager.model.fleet import AGREEING, Node
from nodemanager.model.machines import SPOT_FEATURE, size_feature
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Mark, NodeReport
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
        deadline = min(node.expected_until, began + ABSENCE) if node.listed else node.expected_until
        return node._replace(
            unlisted=min(node.unlisted + 1, AGREEING),
            lifeless=min(node.lifeless + 1, AGREEING),
            expected_until=deadline,
            overdue=began > deadline,
        )
    lifeless = min(node.lifeless + 1, AGREEING) if all(vm.state in _LIFELESS for vm in vms) else 0
    return node._replace(
        record=node.record if node.record.vm_id else node.record._replace(vm_id=vms[0].id),
        vms=vms,
        listed=True,
        unlisted=0,
        lifeless=lifeless,
        expected_until=math.inf,
        overdue=False,
        released=all(vm.state is VmState.TERMINATING for vm in vms) or (node.released and vms == node.vms),
        silences=node.silences if lifeless else 0,
    )


def after_probe(node: Node, answered: bool) -> Node:
    return node._replace(
        probes=min(node.probes + 1, AGREEING),
        answered=node.answered or answered,
        silences=0 if answered or not node.lifeless else min(node.silences + 1, AGREEING),
    )


def recalled(record: NodeRecord, boot_timeout: float, now: float, wall: float) -> Node:
    """A node that the journal says may be alive."""
    expected_until = now + boot_timeout - max(wall - record.launched_at, 0)
    if record.vm_id is None:
        return Node(record, expected_until=expected_until)
    vm = Vm(record.vm_id, record.name, VmState.PENDING, record.launched_at, record.pool, record.size)
    return Node(
        record,
        (vm._replace(token=record.token, revision=record.revision, zone=record.zone, spot=record.spot),),
        listed=record.ready_at is not None or record.condemned,
        expected_until=max(expected_until, now + ABSENCE),
    )


def priced(record: NodeRecord, settings: Settings) -> NodeRecord:
    """One that was adopted while its size was not in the file has no price, until the size is back."""
    return record._replace(price=record.price or _price(settings, record.pool, record.size, record.spot))


def record_of_vm(vm: Vm, cloud: str, settings: Settings) -> NodeRecord:
    price = _price(settings, vm.pool, vm.size, vm.spot)
    launch = (vm.launched_at, vm.token, vm.zone, vm.spot, vm.revision)
    return NodeRecord(vm.name, cloud, vm.pool, vm.size, price, *launch, vm_id=vm.id)


def orphan(report: NodeReport, ended: NodeRecord | None, settings: Settings, now: float, wall: float) -> Node:
    """A scheduler node of ours for which we know no VM, and so no cloud."""
    features = report.machine.features
    sizes = (size for pool in settings.pools.values() for size in pool.sizes)
    size = next((size for size in sizes if size_feature(size) in features), "")
    spot = SPOT_FEATURE in features
    finished = report.mark is Mark.CONDEMNED or bool(ended and (ended.condemned or ended.ready_at))
    record = NodeRecord(report.name, "", "", size, _price(settings, "", size, spot), wall, spot=spot)
    if ended:  # It counts against its pool's limits too.
        record = record._replace(pool=ended.pool, size=ended.size, price=ended.price, zone=ended.zone)
    return Node(
        record._replace(condemned=finished),
        report=report,
        listed=finished or report.mark is not Mark.GATE,
        expected_until=now + settings.policy.boot_timeout,
        released=finished,
    )


def _price(settings: Settings, pool: str, size: str, spot: bool) -> float:
    """Its own pool's price, else any pool's, else nothing is known."""
    for name in sorted(settings.pools, key=lambda name: name != pool):
        if found := settings.pools[name].sizes.get(size):
            return (spot and found.spot_price) or found.price
    return 0.0
