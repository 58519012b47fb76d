"""A modelled scheduler whose nodes start and drain as Kubernetes nodes do.

The queue is still the Slurm model's. Only what matters to the daemon on Kubernetes is added:

- A job goes to the node that has the largest share of its resources free.
- A job can land on a node for `bind_wait_s` after its drain, and the node is `recently_drained` meanwhile.
- A new node `awaits` its DaemonSets and its GPUs. It may be `unprepared`, and then needs a `Prepare` first.
- Every node is `evictable`, and `Evict` moves its jobs.
- The jobs of a node that is cut off start again elsewhere, and stay listed on it too.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import partial

from nodemanager.model.demand import JobComponent
from nodemanager.model.moves import MovableJobs
from nodemanager.model.ports import Clock, Timer
from nodemanager.model.snapshot import Change, DrainState, Evict, Prepare, SetDrainState, Snapshot
from nodemanager.simulator.fakes.slurm.node_index import NodeIndex
from nodemanager.simulator.fakes.slurm.scheduler import ModelScheduler
from nodemanager.simulator.fakes.slurm.state import Agent, Delays, JobState, Kill, ModelNode, Task

_TAINTED = (
    DrainState.IDLE,
    DrainState.LIMIT,
    DrainState.UNDERUSED,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
"""The drain states that the real adapter stores as a taint, and after which it waits for late bindings."""
UNREACHABLE_TOLERATION_S = 300.0


class _LeastAllocated(NodeIndex):
    """Prefers nodes as kube-scheduler's default score does."""

    def _candidates(self, component: JobComponent, avoid: Set[ModelNode]) -> Iterator[ModelNode]:
        def share_left(node: ModelNode) -> float:
            has, free, needed = node.machine.capacity, node.free, component.per_node
            return (free.cpus - needed.cpus) / has.cpus + (
                free.memory_mib - needed.memory_mib
            ) / has.memory_mib

        return iter(sorted(super()._candidates(component, avoid), key=share_left, reverse=True))


class ModelKubernetes(ModelScheduler):
    """The Scheduler port with Kubernetes's node life cycle. Its public attributes are dials."""

    def __init__(
        self,
        clock: Clock,
        cluster: str,
        delays: Delays | None = None,
        partitions: Mapping[str, str | None] | None = None,
    ) -> None:
        super().__init__(clock, cluster, delays, partitions)
        self._node_index = _LeastAllocated()
        self.evictions = 0
        self.bind_wait_s = 5.0
        self.daemonset_start_s = 10.0
        self.daemonsets_need_prepare = False
        """Whether the DaemonSets do not tolerate the startup taint, and so start only after a `Prepare`."""
        self.daemonsets_fail = False
        """Whether DaemonSet pods that start now never become ready."""
        self.evictions_refused = False
        """Whether a disruption budget refuses every eviction."""
        self._bind_timers: dict[ModelNode, Timer] = {}
        self._evicting_all: set[ModelNode] = set()
        """The nodes for which an `Evict` has insisted. The real adapter keeps this in an annotation."""

    def snapshot(self) -> Snapshot:
        if self._stale or self._snapshot.movable is None:
            movable = {name: _movable(node) for name, node in self.nodes.items()}
            self._snapshot = replace(
                super().snapshot(), movable=lambda name: movable.get(name, MovableJobs())
            )
        return self._snapshot

    def cut_off(self, name: str) -> Callable[[], None]:
        """Cut a node off from the control plane while its VM runs on. Return the function that mends that."""
        node = self.nodes[name]
        self._stopped_responding(node)
        timer = self._clock.call_later(UNREACHABLE_TOLERATION_S, partial(self._give_up_on_jobs, node))

        def reconnect() -> None:
            timer.cancel()
            if node.agent.death is None:
                node.responding, node.completing = True, 0
                self._node_changed(node)

        return reconnect

    def _give_up_on_jobs(self, node: ModelNode) -> None:
        """Do as the taint manager does: the node's pods become Terminating, and nothing finishes them."""
        if self.nodes.get(node.name) is node and node.tasks:
            self._set_down(node, "cut off", requeue_delay_s=0.0)
            self.fired["pods stuck Terminating"] += 1
            node.down, node.completing = False, 1
            self._node_changed(node)

    def _register(self, node: ModelNode) -> None:
        node.evictable = True
        if node.drain_state is DrainState.STARTUP:
            node.awaits = "DaemonSet network"
            lacks_labels = not _declared_features(node.agent) <= node.machine.features
            node.unprepared = self.daemonsets_need_prepare or lacks_labels
            if not node.unprepared:
                self._start_daemonsets(node)
        super()._register(node)

    def _start_daemonsets(self, node: ModelNode) -> None:
        if self.daemonsets_fail:
            self.fired["DaemonSet never ready"] += 1
        else:
            self._clock.call_later(self.daemonset_start_s, partial(self._daemonsets_ready, node))

    def _daemonsets_ready(self, node: ModelNode) -> None:
        if node.agent.death is None:
            declared = node.agent.declared or node.machine
            node.awaits = "its GPUs" if node.machine.capacity.gpus < declared.capacity.gpus else ""
            self._node_changed(node)

    def _node_changed(self, node: ModelNode) -> None:
        """Start or end the time of late bindings, whoever changed the node's drain state."""
        before = self._reports.get(node.name)
        if node.drain_state not in _TAINTED:
            node.recently_drained = node.binds_late = False
            if timer := self._bind_timers.pop(node, None):
                timer.cancel()
        elif before and before.drain_state not in _TAINTED:
            node.recently_drained = True
            node.binds_late = before.drain_state is DrainState.OPEN
            self._bind_timers[node] = self._clock.call_later(self.bind_wait_s, partial(self._end_binds, node))
        super()._node_changed(node)

    def _end_binds(self, node: ModelNode) -> None:
        del self._bind_timers[node]
        node.recently_drained = node.binds_late = False
        self._node_changed(node)

    def _apply(self, change: Change, node: ModelNode) -> bool:
        if not node.agent.dynamic:
            return False
        match change:
            case SetDrainState(drain_state=DrainState.OPEN) if self._reports[node.name].awaits:
                pass  # The real adapter ignores this change too.
            case Prepare():
                self._prepare(node)
            case Evict(insist=insist):
                self._evict(node, insist)
            case _:
                return super()._apply(change, node)
        return True

    def _prepare(self, node: ModelNode) -> None:
        if node.unprepared and node.drain_state is DrainState.STARTUP:
            features = node.machine.features | _declared_features(node.agent)
            node.machine = self.in_partitions(node.machine._replace(features=features))
            node.unprepared = False
            self._start_daemonsets(node)
            self._node_changed(node)

    def _evict(self, node: ModelNode, insist: bool) -> None:
        """Move each running job back to the queue, with the work that it has done so far.

        A job that may not be requeued stands for a pod with no controller. It stays unless the eviction
        insists, and is then lost. A job that is stranded on a dead node stays, as a Terminating pod does.
        """
        if insist:
            self._evicting_all.add(node)
        if node.recently_drained and node.drain_state is not DrainState.INTERRUPTED:
            return
        if self.evictions_refused:
            self.fired["eviction refused"] += 1
            return
        now_mono = self._clock.monotonic()
        for task in list(node.tasks):
            if task.timer is None or task.start is None or not node.responding:
                continue
            if node.drain_state is DrainState.UNDERUSED and not _is_movable(task):
                continue
            if task.array.requeue:
                self.evictions += 1
                task.runtime = max(task.runtime - (now_mono - task.start), 0.0)
                self._requeue(task, 0.0)
            elif node in self._evicting_all:
                self.killed.append(Kill(task.id, node.name, now_mono, "evicted"))
                self._finish(task, JobState.CANCELLED)


def _declared_features(agent: Agent) -> frozenset[str]:
    return (agent.declared or agent.machine).features


def _is_movable(task: Task) -> bool:
    """Return whether the task stands for a pod that a controller restarts."""
    [first, *others] = task.array.job.shape
    return task.array.requeue and first.max_nodes == 1 and not first.task_groups and not others


def _movable(node: ModelNode) -> MovableJobs:
    tasks = list(filter(_is_movable, node.tasks))
    jobs = tuple(task.array.job._replace(id=task.id, copies=1, begin_at=0.0, quotas=()) for task in tasks)
    staying = next((f"job {task.id} cannot move" for task in node.tasks if not _is_movable(task)), "")
    return MovableJobs(jobs, staying)
