"""Promise 11: tells this scheduler's VMs from those that only share its cluster's name, and reports those."""

from nodemanager.core import freshness
from nodemanager.core.events import SCHEDULER
from nodemanager.core.state import ClusterState
from nodemanager.model.records import Kind
from nodemanager.model.vms import Vm, describe_foreign, is_ours


def owns(state: ClusterState, vm: Vm) -> bool:
    """Return whether the VM is ours. `nodes` and `ended` hold all that the scheduler or the journal knows."""
    known = vm.name in state.nodes or vm.name in state.ended
    return is_ours(vm, state.snapshot.scheduler, state.settings.scheduler.former_identities, known)


def is_another_schedulers(state: ClusterState, name: str) -> bool:
    """Return whether a cloud lists a VM of this name that was booted for another scheduler."""
    tagged = any(name in vms and vms[name][0].scheduler for vms in state.foreign_vms.values())
    return tagged and bool(state.snapshot.scheduler)


def disown(state: ClusterState, vm: Vm) -> None:
    """Close the record of another scheduler's VM, which a copied journal or controller state brought here."""
    state.monthly_cost.add_ended(state.drop_node(vm.name))
    state.log(Kind.PROBLEM, f"its VM was booted for scheduler {vm.scheduler}, so it is left alone", [vm.name])


def report_foreign(state: ClusterState, cloud: str) -> None:
    """Show the cloud's foreign VMs as a problem, for as long as it lists any."""
    if SCHEDULER in state.unheard:
        return  # Until the scheduler has been read, any of them may turn out to be ours.
    topic = f"adopting VMs in cloud {cloud}"
    vms = [vms[0] for vms in state.foreign_vms[cloud].values()]
    if message := describe_foreign(vms):
        freshness.set_problem(state, topic, message, lasting=True)
    else:
        freshness.clear_problem(state, topic)
