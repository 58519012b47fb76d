"""What the daemon would do at this moment, found without calling a cloud."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from nodemanager import app, schedulers
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.core.view import NodeView
from nodemanager.model.demand import Job
from nodemanager.model.ports import Ports, Scheduler
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import NodeReport, Snapshot
from nodemanager.model.vms import Vm, VmState
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.min_nodes import min_nodes_at
from nodemanager.policy.plan.planner import plan
from nodemanager.process import journal_copy
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.runs import offer_index_of


class Preview(NamedTuple):
    wishlist: Wishlist
    seconds: float
    """Spent on planning, not on reading."""
    nodes: Sequence[NodeView] = ()


def for_queue(settings: Settings, queue: Sequence[Job]) -> Preview:
    """With an empty fleet."""
    began = time.perf_counter()
    minimums, _ = min_nodes_at(settings, time.time())
    wishlist = plan(PlanInput(offer_index_of(settings), queue, limit_caps(settings), min_nodes=minimums))
    return Preview(wishlist, time.perf_counter() - began)


def for_cluster(settings: Settings) -> Preview:
    """A dry run's first decisions. The VMs are those that the scheduler and the journal, if any, know of."""
    scheduler = schedulers.connect(settings)
    snapshot, journal = scheduler.read(), journal_copy(settings)
    live = {name: record for name, record in journal.nodes.items() if record.ended_at is None}
    vms = [(record.cloud, _recorded(record)) for record in live.values() if record.vm_id]
    vms += _unrecorded(settings, [n for n in snapshot.nodes.values() if n.ours and n.name not in live])
    clouds: dict[str, Any] = {
        name: _Listing([vm for at, vm in vms if at == name]) for name in settings.clouds
    }
    frozen: Any = _Frozen(scheduler, snapshot)
    loop = VirtualLoop(time.time())
    began = time.perf_counter()
    service = app.start(settings, Ports(frozen, clouds, journal), loop, dry_run=True)
    loop.run_for(0)
    view = service.view()
    service.halt()
    return Preview(view.wishlist, time.perf_counter() - began, view.nodes)


def _recorded(record: NodeRecord) -> Vm:
    where = record.pool, record.size, record.token, record.revision, record.zone, record.spot
    return Vm(record.vm_id or "", record.name, VmState.RUNNING, record.launched_at, *where)


def _unrecorded(settings: Settings, nodes: Sequence[NodeReport]) -> list[tuple[str, Vm]]:
    """A node's features tell its size and its pool."""
    offers = sorted(make_offers(settings), key=lambda offer: -len(offer.machine.features))
    vms = []
    for node in nodes:
        if offer := next((each for each in offers if each.machine.features <= node.machine.features), None):
            pool, size, spot = offer.key
            zone = settings.pools[pool].launch.zone_names()[0]
            vm = Vm(node.name, node.name, VmState.RUNNING, time.time(), pool, size, zone=zone, spot=spot)
            vms.append((offer.cloud, vm))
    return vms


class _Frozen:
    def __init__(self, scheduler: Scheduler, snapshot: Snapshot) -> None:
        self.read, self.read_nodes = lambda: snapshot, lambda: snapshot.nodes
        self.joining = scheduler.joining

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return {node.name for node in nodes}


class _Listing:
    def __init__(self, vms: Sequence[Vm]) -> None:
        self.list_vms = lambda: vms

    def console(self, vm: Vm) -> str:
        return ""
