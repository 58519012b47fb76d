"""Updates the nodes from scheduler reads, cloud listings and probes, and adopts VMs that we did not know."""

from collections.abc import Mapping, Sequence

from nodemanager.core import freshness, offers, ownership, running_jobs
from nodemanager.core.actions import ListSoon, Probe
from nodemanager.core.events import SCHEDULER, CloudListed, Probed, SchedulerRead
from nodemanager.core.state import ClusterState
from nodemanager.model.fleet import Node
from nodemanager.model.records import Fact, Kind
from nodemanager.model.snapshot import NodeReport, Snapshot
from nodemanager.model.vms import Vm, VmState, existing
from nodemanager.policy.node import liveness
from nodemanager.policy.node.capacity import capacity_of_other


def on_scheduler_read(state: ClusterState, event: SchedulerRead) -> None:
    before, snapshot = state.snapshot, event.snapshot
    state.snapshot, state.poll = snapshot, event.poll
    freshness.mark_fresh(state, SCHEDULER)
    if snapshot is before:
        return
    state.last_users = None
    if snapshot.nodes is not before.nodes:
        _update_reports(state, before.nodes, snapshot.nodes)
    _sort_again(state, identity_changed=snapshot.scheduler != before.scheduler)
    if (snapshot.partitions, snapshot.machines) != (before.partitions, before.machines):
        offers.rebuild(state)
    if _demand_has_changed(state, before, snapshot):
        state.invalidate_plan()
    for topic in {**before.failures, **snapshot.failures}:
        if topic in snapshot.failures:
            freshness.set_problem(state, topic, snapshot.failures[topic])
        else:
            freshness.clear_problem(state, topic)
    for key, value in snapshot.facts.items():
        if value != before.facts.get(key):
            state.store(Fact(key, value))
    if snapshot.ended is not before.ended and snapshot.ended != before.ended:
        _update_health(state)
    running_jobs.follow(state, before)


def on_cloud_listed(state: ClusterState, event: CloudListed) -> None:
    cloud = event.cloud
    freshness.mark_fresh(state, cloud)
    vms_by_name = _by_name(event.vms)
    names = list(state.unsettled)
    if event.vms is not state.listings.get(cloud):
        state.listings[cloud] = event.vms
        _sort_vms(state, cloud, vms_by_name)
        names = [
            name
            for name, entry in state.nodes.items()
            if name in state.unsettled or entry.node.vms != vms_by_name.get(name)
        ]
    # A node whose cloud we do not know is missing only if every cloud has been listed lately.
    clouds = (cloud, "") if all(source is SCHEDULER for source in state.stale) else (cloud,)
    for name in names:
        node, vms = state.nodes[name].node, vms_by_name.get(name, ())
        if node.record.cloud in clouds and (name in state.unsettled or vms != node.vms):
            state.put_node(liveness.after_listing(node, vms, event.began_at_mono))
    _follow_up(state, cloud)


def on_probed(state: ClusterState, event: Probed) -> None:
    for name, answered in event.answers.items():
        if entry := state.nodes.get(name):
            entry.probing = False
            if answered and not entry.node.listings_not_running:
                entry.has_answered = True
                continue
            state.put_node(liveness.after_probe(entry.node, answered))


def adopt(state: ClusterState, cloud: str, vm: Vm) -> None:
    """Take on a VM of ours that we have no open record of."""
    record = liveness.record_of_vm(vm, cloud, state.settings)
    ended = state.ended.pop(vm.name, None)
    if ended and ended.vm_id:
        state.monthly_cost.reopen(ended)
        record = ended._replace(ended_at=None)
    elif ended:
        record = record._replace(condemned=ended.condemned)
    state.inherited_spend.note_adopted(record, ended)
    node = Node(record, (vm,))
    if known := state.node(vm.name):
        node = node._replace(report=known.report, probes=known.probes, has_answered=known.has_answered)
    state.put_node(node)
    state.log(Kind.ADOPT, f"its VM {vm.id} carries this cluster's tag", [vm.name])


def _sort_vms(state: ClusterState, cloud: str, vms_by_name: Mapping[str, tuple[Vm, ...]]) -> list[str]:
    """Adopt the VMs of a listing that are ours, and set the others aside. Return the adopted ones' names."""
    before = state.foreign_vms.get(cloud, {})
    vms_by_name = {name: vms for name, vms in vms_by_name.items() if vms[0].state is not VmState.TERMINATED}
    foreign = {name: vms for name, vms in vms_by_name.items() if not ownership.owns(state, vms[0])}
    state.foreign_vms[cloud] = foreign
    adopted = []
    for name, vms in vms_by_name.items():
        if name in foreign:
            if name in state.nodes:
                ownership.disown(state, vms[0])
        elif name not in state.nodes or not state.nodes[name].node.record.cloud:
            adopt(state, cloud, vms[0])
            adopted.append(name)
    for name in before | foreign:
        if name in state.snapshot.nodes and name not in state.nodes:
            _update_report(state, name, state.snapshot.nodes[name])
    ownership.report_foreign(state, cloud)
    return adopted


def _sort_again(state: ClusterState, identity_changed: bool) -> None:
    """Sort the latest listings anew if a read of the scheduler may have changed whose a VM is."""
    for cloud, listing in state.listings.items():
        if identity_changed or any(name in state.nodes for name in state.foreign_vms[cloud]):
            vms_by_name = _by_name(listing)
            for name in _sort_vms(state, cloud, vms_by_name):
                node = state.nodes[name].node
                state.put_node(liveness.after_listing(node, vms_by_name[name], state.now.mono))
        else:
            ownership.report_foreign(state, cloud)


def _update_reports(
    state: ClusterState, before: Mapping[str, NodeReport], reports: Mapping[str, NodeReport]
) -> None:
    for name in sorted(before.keys() - reports.keys()):
        _update_report(state, name, None)
    for name, report in reports.items():
        earlier = before.get(name)
        if earlier is not report and earlier != report:
            _update_report(state, name, report)


def _update_report(state: ClusterState, name: str, report: NodeReport | None) -> None:
    if node := state.node(name):
        state.put_node(node._replace(report=report))
    elif report and report.ours and not ownership.is_another_schedulers(state, name):
        state.put_node(liveness.node_without_vm(report, state.ended.get(name), state.settings, state.now))
    elif report:
        capacity = capacity_of_other(report)
        if capacity != state.others.get(name):
            state.others[name] = capacity
            state.invalidate_plan()
    elif state.others.pop(name, None):
        state.invalidate_plan()


def _demand_has_changed(state: ClusterState, before: Snapshot, snapshot: Snapshot) -> bool:
    if snapshot.waiting is not before.waiting and snapshot.waiting != before.waiting:
        return True
    # Running jobs commit money, so under a budget they change what may be launched.
    has_budget = bool(state.settings.limits.budget or state.spent_accounts)
    commitments_changed = has_budget and snapshot.running != before.running
    return commitments_changed or snapshot.headroom != before.headroom


def _update_health(state: ClusterState) -> None:
    """Note on each node whether the jobs that have ended make it a suspect."""
    history = state.job_history
    suspected_before = set(history.suspected)
    for job in history.add(state.snapshot.ended):
        node = state.node(job.nodes[0])
        if node and not job.failed and state.health_breaker.succeeded(node.place):
            state.invalidate_plan()
    suspects = history.find_suspects(state.nodes, state.snapshot.running)
    for name in sorted(suspected_before.union(suspects)):
        if node := state.node(name):
            state.put_node(node._replace(suspicion=suspects.get(name, "")))


def _by_name(vms: Sequence[Vm]) -> dict[str, tuple[Vm, ...]]:
    """Group a listing by name. A name has several VMs only if the cloud ignored a launch token."""
    found: dict[str, tuple[Vm, ...]] = {vm.name: (vm,) for vm in vms}
    if len(found) < len(vms):
        for vm in vms:
            if all(vm.id != known.id for known in found[vm.name]):
                found[vm.name] = tuple(sorted((*found[vm.name], vm)))
        found = {name: tuple(existing(each)) or each for name, each in found.items()}
    return found


def _follow_up(state: ClusterState, cloud: str) -> None:
    """Probe the nodes whose VM is not listed as running, and list again early if that would decide more."""
    unsettled = (state.nodes[name].node for name in state.unsettled)
    nodes = [node for node in unsettled if node.record.cloud in (cloud, "")]
    in_doubt = (node for node in nodes if node.listings_not_running and not node.only_awaits_the_cloud)
    if reports := [node.report for node in in_doubt if node.report]:
        state.emit(Probe(reports))
    if any(map(liveness.needs_listing_soon, nodes)):
        state.emit(ListSoon(cloud))
