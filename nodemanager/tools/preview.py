"""`nodemanager plan`: what the daemon would do at this moment, found without calling a cloud."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodemanager import app, schedulers
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.core.view import NodeView
from nodemanager.dry_run import ReadOnlyScheduler
from nodemanager.model.demand import Job
from nodemanager.model.ports import Ports
from nodemanager.model.snapshot import NodeReport, Snapshot
from nodemanager.model.vms import LaunchRequest, Vm, VmState
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.limits.ledger import limit_caps
from nodemanager.policy.node.liveness import vm_of_record
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.min_nodes import min_nodes_at
from nodemanager.policy.plan.planner import plan
from nodemanager.process import journal_copy
from nodemanager.settings.schema import Settings
from nodemanager.simulator.replay.runs import offer_index_of


class Preview(NamedTuple):
    """A plan, and the nodes that it was made for."""

    wishlist: Wishlist
    seconds: float
    """The time spent on planning, without that for reading."""
    nodes: Sequence[NodeView] = ()


def for_queue(settings: Settings, queue: Sequence[Job]) -> Preview:
    """Plan for these jobs and an empty fleet."""
    began = time.perf_counter()
    minimums, _ = min_nodes_at(settings, time.time())
    wishlist = plan(PlanInput(offer_index_of(settings), queue, limit_caps(settings), min_nodes=minimums))
    return Preview(wishlist, time.perf_counter() - began)


def for_cluster(settings: Settings) -> Preview:
    """Return a dry run's first plan. The VMs are those that the scheduler and the journal, if any, know."""
    scheduler, journal = schedulers.connect(settings), journal_copy(settings)
    scheduler.recall(journal.recall().facts)
    snapshot = scheduler.read()
    live = {name: record for name, record in journal.nodes.items() if record.ended_at is None}
    vms = [(record.cloud, vm_of_record(record, VmState.RUNNING)) for record in live.values() if record.vm_id]
    vms += _unrecorded(settings, [n for n in snapshot.nodes.values() if n.ours and n.name not in live])
    clouds = {name: _FrozenCloud([vm for cloud, vm in vms if cloud == name]) for name in settings.clouds}
    frozen = _FrozenScheduler(scheduler, snapshot)
    loop = VirtualLoop(time.time())
    began = time.perf_counter()
    service = app.start(settings, Ports(frozen, clouds, journal), loop, dry_run=True)
    loop.run_for(0)
    view = service.view()
    service.halt()
    return Preview(view.wishlist, time.perf_counter() - began, view.nodes)


def _unrecorded(settings: Settings, nodes: Sequence[NodeReport]) -> list[tuple[str, Vm]]:
    """Return a cloud and a VM for each node that the journal lacks. Its features tell its size and pool."""
    offers = sorted(make_offers(settings), key=lambda offer: -len(offer.machine.features))
    vms = []
    for node in nodes:
        if offer := next((each for each in offers if each.machine.features <= node.machine.features), None):
            pool, size, spot = offer.key
            zone = settings.pools[pool].launch.zone_names()[0]
            vm = Vm(node.name, node.name, VmState.RUNNING, time.time(), pool, size, zone=zone, spot=spot)
            vms.append((offer.cloud, vm))
    return vms


@dataclass
class _FrozenScheduler(ReadOnlyScheduler):
    """A Scheduler that repeats one read, and whose nodes all answer."""

    snapshot: Snapshot

    def read(self) -> Snapshot:
        return self.snapshot

    def read_nodes(self) -> Mapping[str, NodeReport]:
        return self.snapshot.nodes

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return {node.name for node in nodes}


@dataclass
class _FrozenCloud:
    """A Cloud that lists the given VMs, and calls nothing."""

    vms: Sequence[Vm]

    def list_vms(self) -> Sequence[Vm]:
        return self.vms

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        return ()

    def terminate(self, vms: Sequence[Vm]) -> None: ...

    def console(self, vm: Vm) -> str:
        return ""
