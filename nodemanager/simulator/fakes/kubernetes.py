"""A modelled scheduler whose nodes start and drain as Kubernetes nodes do.

Jobs are still placed by the Slurm model. Only what the daemon does differently for Kubernetes is added:

- A job can land on a node for `bind_wait_s` after its drain, and the node is `recently_drained` meanwhile.
- A new node `awaits` its DaemonSets and its GPUs. It may be `unprepared`, and then needs a `Prepare` first.
- Every node is `evictable`, and `Evict` moves its jobs.
"""

from collections.abc import Mapping
from functools import partial

from nodemanager.model.ports import Clock, Timer
from nodemanager.model.snapshot import Change, DrainState, Evict, Prepare, SetDrainState
from nodemanager.simulator.fakes.slurm.scheduler import ModelScheduler
from nodemanager.simulator.fakes.slurm.state import Agent, Delays, JobState, Kill, ModelNode

_TAINTED = (
    DrainState.IDLE,
    DrainState.LIMIT,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
"""The drain states that the real adapter stores as a taint, and after which it waits for late bindings."""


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
        if self.evictions_refused:
            self.fired["eviction refused"] += 1
            return
        now_mono = self._clock.monotonic()
        for task in list(node.tasks):
            if task.timer is None or task.start is None:
                continue
            if task.array.requeue:
                task.runtime = max(task.runtime - (now_mono - task.start), 0.0)
                self._requeue(task, 0.0)
            elif node in self._evicting_all:
                self.killed.append(Kill(task.id, node.name, now_mono, "evicted"))
                self._finish(task, JobState.CANCELLED)


def _declared_features(agent: Agent) -> frozenset[str]:
    return (agent.declared or agent.machine).features
