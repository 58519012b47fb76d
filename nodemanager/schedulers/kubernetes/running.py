"""Turns the pods that run on our nodes into running jobs."""

from collections.abc import Mapping, Sequence

from nodemanager.model.demand import RunningJob
from nodemanager.schedulers.kubernetes.amounts import CPU, MEMORY, is_gpu
from nodemanager.schedulers.kubernetes.listing import NOTHING_READ, ClusterListing
from nodemanager.schedulers.kubernetes.mappings import changed_keys, updated
from nodemanager.schedulers.kubernetes.pod_index import NO_PODS
from nodemanager.schedulers.kubernetes.pods import Pod


class RunningPods:
    """Keeps `Snapshot.running`. Only the nodes that have changed are looked at again."""

    def __init__(self) -> None:
        self._last = NOTHING_READ
        self._vm_names: Mapping[str, str] = {}
        self._by_id: Mapping[str, RunningJob] = {}
        self._jobs: Sequence[RunningJob] = []

    def read(self, listing: ClusterListing, vm_names: Mapping[str, str]) -> Sequence[RunningJob]:
        """`vm_names` has the VM's name by the Node's, where the two differ."""
        last, reports = self._last, listing.reports
        names = changed_keys(last.pods.by_node, listing.pods.by_node)
        names += changed_keys(last.reports, reports) + changed_keys(self._vm_names, vm_names)
        changes: dict[str, RunningJob | None] = {}
        for name in names:
            changes |= dict.fromkeys(last.pods.by_node.get(name, NO_PODS))
        for name in dict.fromkeys(names):
            if name in reports and reports[name].ours:
                nodes = (vm_names.get(name, name),)
                changes |= {pod.id: _job_of(pod, nodes) for pod in listing.pods.on(name) if pod.is_work}
        by_id = updated(self._by_id, changes)
        if by_id is not self._by_id:
            self._by_id, self._jobs = by_id, list(by_id.values())
        self._last, self._vm_names = listing, vm_names
        return self._jobs


def _job_of(pod: Pod, nodes: tuple[str]) -> RunningJob:
    needs, namespace, _ = pod.profile
    requests = dict(needs.requests)
    return RunningJob(
        pod.id,
        nodes,
        namespace,
        namespace,
        requests.get(CPU, 1) / 1000,
        pod.started_at,
        memory_mib=requests.get(MEMORY, 0) // 2**20,
        gpus=sum(count for name, count in needs.requests if is_gpu(name)),
    )
