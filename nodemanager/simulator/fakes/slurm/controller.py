"""The core of the modelled scheduler: how jobs start and end, and how nodes fail."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial

from nodemanager.model.demand import EndedJob, RunningJob
from nodemanager.model.lease import LeaseRecord
from nodemanager.model.machines import Machine, OfferKey, cluster_feature
from nodemanager.model.ports import Clock
from nodemanager.model.snapshot import Condition, DrainState, NodeReport, Snapshot, Steering
from nodemanager.model.vms import scheduler_identity
from nodemanager.simulator.fakes.slurm.fit import Allocation, add
from nodemanager.simulator.fakes.slurm.node_index import NodeIndex
from nodemanager.simulator.fakes.slurm.placement import backfill_pass, main_pass
from nodemanager.simulator.fakes.slurm.queue import ModelQueue
from nodemanager.simulator.fakes.slurm.state import (
    Agent,
    Attempt,
    Delays,
    JobState,
    Kill,
    ModelNode,
    Submission,
    Task,
)
from nodemanager.simulator.fakes.watchers import Watchers

ENDED_JOB_AGE_S = 300.0
"""Slurm's `MinJobAge`."""
SICK_RUNTIME_S = 1.0
"""The time after which a job fails on a sick node."""


class Controller:
    """The state of a modelled slurmctld.

    It sets no timer while nothing changes, so the clock can jump ahead.
    """

    def __init__(
        self,
        clock: Clock,
        cluster: str,
        delays: Delays | None = None,
        partitions: Mapping[str, str | None] | None = None,
    ) -> None:
        """Start with no nodes. `partitions` maps each name to the feature of its nodes, or None for all."""
        self.delays = delays or Delays()
        self.up = True
        self.most_attempts = math.inf
        """The number of runs after which a job is no longer requeued."""
        self.condition_of_new_nodes = Condition.NORMAL
        """The condition in which nodes join, as under a reservation of all nodes."""
        self._identity = scheduler_identity("model")
        self.lease: LeaseRecord | None = None
        self.nodes: dict[str, ModelNode] = {}
        self.agents: dict[str, Agent] = {}
        self.tasks: dict[str, Task] = {}
        self.unfinished = 0
        self.killed: list[Kill] = []
        self.annotations: dict[str, str] = {}
        """The latest reason shown to each job's owner."""
        self.fired: Counter[str] = Counter()
        """The number of times that each fault took effect."""
        self._clock = clock
        self._our_feature = cluster_feature(cluster)
        self._partitions = partitions or {"main": None}
        self._serial = itertools.count()
        self._queue = ModelQueue()
        self._steered: dict[Submission, Steering] = {}
        """The waiting jobs that are steered."""
        self._obstacles: dict[Submission, str] = {}
        self._node_index = NodeIndex()
        self._main_due = self._backfill_due = False
        self._reports: dict[str, NodeReport] = {}
        self._running: dict[Task, RunningJob] = {}
        self._ended: deque[EndedJob] = deque()
        self._headroom: dict[str, float] = {}
        self._templates: dict[OfferKey, frozenset[str]] = {}
        self._snapshot = Snapshot(scheduler=self._identity)
        self._stale: set[str] = set()
        self._watchers = Watchers(clock)

    def snapshot(self) -> Snapshot:
        """Return the present state, even while the controller is down.

        Unchanged fields keep their identity.
        """
        if stale := self._stale:
            old, self._stale = self._snapshot, set()
            self._snapshot = Snapshot(
                nodes=self._reports.copy() if "nodes" in stale else old.nodes,
                waiting=self._queue.jobs(),
                running=tuple(self._running.values()) if "running" in stale else old.running,
                ended=tuple(self._ended) if "ended" in stale else old.ended,
                headroom=self._headroom.copy() if "headroom" in stale else old.headroom,
                partitions=self._templates,
                scheduler=self._identity,
                steered={each.job.id: steering for each, steering in self._steered.items()},
                quotas_held={task.id: task.array.job.quotas for task in self._running}
                if self._headroom
                else {},
            )
        return self._snapshot

    def identify(self) -> str:
        return self._identity

    def rename(self, host: str) -> None:
        """Move the controller to another host, which changes its identity."""
        self._identity = scheduler_identity(host)
        self._invalidate("identity")

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        """Call `wake` when the snapshot `seen` changes. Return False if the caller must poll instead."""
        if not self.up or self._stale or seen is not self._snapshot:
            return False
        self._watchers.add(wake)
        return True

    def _invalidate(self, what: str) -> None:
        self._stale.add(what)
        self._watchers.wake()

    def in_partitions(self, machine: Machine) -> Machine:
        names = (name for name, key in self._partitions.items() if key is None or key in machine.features)
        return machine._replace(partitions=frozenset(names))

    def _node_changed(self, node: ModelNode) -> None:
        """Update the node's report and its place in the index. Call this after every change to a node."""
        if self.nodes.get(node.name) is not node:
            return
        report = node.report(self._our_feature)
        if report != self._reports.get(node.name):
            self._reports[node.name] = report
            self._node_index.file(node)
            self._invalidate("nodes")
            self._request_pass()
            if self._obstacles:
                self._clock.call_later(self.delays.schedule, self._show_obstacles)

    def _show_obstacles(self) -> None:
        in_service = any(node.in_service for node in self.nodes.values())
        for submission, obstacle in self._obstacles.items():
            reason = obstacle if in_service else None
            if submission.waiting and submission.job.not_ready != reason:
                self.fired["reason flipped"] += 1
                submission.job = submission.job._replace(not_ready=reason)
                self._job_changed(submission)

    def _job_changed(self, submission: Submission) -> None:
        self._queue.file(submission)
        if submission.steering and submission.waiting:
            self._steered[submission] = submission.steering
        else:
            self._steered.pop(submission, None)
        self._invalidate("waiting")
        self._request_pass()

    def _enqueue(self, submission: Submission) -> None:
        wait_s = submission.job.begin_at - self._clock.unix_time()
        if submission.job.begin_at and wait_s > 0:
            submission.deferred = True
            self._clock.call_later(wait_s, partial(self._begin, submission))
        self._job_changed(submission)

    def _begin(self, submission: Submission) -> None:
        submission.deferred = False
        self._queue.file(submission)
        self._request_pass()

    def _request_pass(self) -> None:
        """Set the timer for a main scheduling pass, if any job could start."""
        if not self._main_due and self._queue.groups and self._node_index:
            self._main_due = True
            self._clock.call_later(self.delays.schedule, self._main_pass)

    def _main_pass(self) -> None:
        blocked = self.up and main_pass(self._queue, self._node_index, self._headroom, self._start)
        self._main_due = False
        interval_s = self.delays.backfill
        if blocked and interval_s and not self._backfill_due:
            self._backfill_due = True
            self._clock.call_later(
                interval_s - math.fmod(self._clock.monotonic(), interval_s), self._backfill_pass
            )

    def _backfill_pass(self) -> None:
        self._backfill_due = False
        if self.up:
            backfill_pass(self._queue, self._node_index, self._headroom, self._start, self._clock.monotonic())

    def _start(self, submission: Submission, allocation: Allocation) -> None:
        task, job = submission.waiting.popleft(), submission.job
        task.start, task.nodes = self._clock.monotonic(), tuple(node.name for node in allocation)
        task.runs += 1
        for node, share in allocation.items():
            node.tasks[task] = share
            node.free = add(node.free, share, -1)
            self._node_changed(node)
        cpus = sum(share.cpus for share in allocation.values())
        self._running[task] = RunningJob(
            task.id,
            task.nodes,
            job.user,
            job.account,
            cpus,
            self._clock.unix_time(),
            job.time_limit,
            job.shape_key,
            sum(share.memory_mib for share in allocation.values()),
            sum(share.gpus for share in allocation.values()),
        )
        self._count_running(task, 1)
        self._job_changed(submission)
        self._run(task, allocation)

    def _run(self, task: Task, allocation: Allocation) -> None:
        runtime, outcome = task.runtime, JobState.FAILED if task.fails else JobState.COMPLETED
        for node in allocation:
            if node.agent.death:
                self.killed.append(Kill(task.id, node.name, self._clock.monotonic(), node.agent.death))
                return
            if node.agent.sick:
                self.fired["job failed by a sick node"] += 1
                runtime, outcome = SICK_RUNTIME_S, JobState.FAILED
        task.timer = self._clock.call_later(runtime, partial(self._finish, task, outcome))

    def _count_running(self, task: Task, step: int) -> None:
        self._invalidate("running")
        for name, amount in task.array.job.quotas:
            if name in self._headroom:
                self._headroom[name] -= step * amount
                self._invalidate("headroom")
                self._request_pass()

    def _finish(self, task: Task, outcome: JobState) -> None:
        if run := self._running.get(task):
            self._free_nodes(task)
            if outcome in (JobState.COMPLETED, JobState.FAILED):
                unix_time, failed = self._clock.unix_time(), outcome is JobState.FAILED
                while self._ended and self._ended[0].ended_at < unix_time - ENDED_JOB_AGE_S:
                    self._ended.popleft()
                self._ended.append(
                    EndedJob(
                        task.id,
                        task.nodes,
                        run.user,
                        failed,
                        run.started_at,
                        unix_time,
                        run.time_limit,
                        run.shape_key,
                    )
                )
                self._invalidate("ended")
        task.end, task.outcome = self._clock.monotonic(), outcome
        self.unfinished -= 1

    def _free_nodes(self, task: Task) -> None:
        self._halt(task)
        del self._running[task]
        self._count_running(task, -1)
        for name in task.nodes:
            node = self.nodes[name]
            node.free = add(node.free, node.tasks.pop(task))
            node.last_busy = self._clock.unix_time()
            if node.agent.death or node.agent.stuck:
                if node.agent.stuck:
                    self.fired["stuck completing"] += 1
                node.completing += 1
            elif self.delays.completing:
                node.completing += 1
                self._clock.call_later(self.delays.completing, partial(self._cleaned_up, node))
            self._node_changed(node)

    def _cleaned_up(self, node: ModelNode) -> None:
        node.completing = max(node.completing - 1, 0)
        self._node_changed(node)

    def _halt(self, task: Task) -> None:
        if task.timer:
            task.timer.cancel()
            task.timer = None

    def _kill_work(self, node: ModelNode, cause: str) -> None:
        for task in node.tasks:
            if task.timer:
                self._halt(task)
                self.killed.append(Kill(task.id, node.name, self._clock.monotonic(), cause))

    def _set_down(self, node: ModelNode, cause: str, requeue_delay_s: float) -> None:
        self._kill_work(node, cause)
        node.down = True
        for task in list(node.tasks):
            if task.array.requeue and task.runs < self.most_attempts:
                self._requeue(task, requeue_delay_s)
            else:
                self._finish(task, JobState.NODE_FAIL)
        node.completing = 0
        self._node_changed(node)

    def _requeue(self, task: Task, delay_s: float) -> None:
        self._free_nodes(task)
        task.lost += (Attempt(task.start or 0.0, self._clock.monotonic(), task.nodes),)
        task.start, task.nodes = None, ()
        begin_at = self._clock.unix_time() + delay_s if delay_s else 0.0
        job = task.array.job._replace(id=task.id, copies=1, begin_at=begin_at)
        rank = (*task.array.rank[:2], next(self._serial))
        # A requeued job still has the constraint with which it started.
        own_shape, steering = task.array.own_shape, task.array.steering
        task.array = Submission(job, rank, deque([task]), own_shape=own_shape, steering=steering)
        self._enqueue(task.array)

    def _stopped_responding(self, node: ModelNode) -> None:
        node.responding = False
        self._node_changed(node)

    def _time_out_node(self, node: ModelNode) -> None:
        if self.nodes.get(node.name) is node and not node.down:
            if node.drain_state in (DrainState.OPEN, DrainState.STARTUP):
                node.drain_state, node.reason = DrainState.EXTERNAL, "Not responding"
            self._set_down(node, "not responding", self.delays.requeue)

    def _undrain(self, node: ModelNode, ping: bool) -> None:
        """Undrain a node. With `ping`, it takes no job until it has answered a ping."""
        if node.down and node.agent.death:
            self._clock.call_later(self.delays.down, partial(self._time_out_node, node))
        node.drain_state, node.reason = DrainState.OPEN, ""
        node.down, node.last_busy = False, self._clock.unix_time()
        if ping:
            node.responding = False
            self._clock.call_later(self.delays.ping, partial(self._pinged, node))
        self._node_changed(node)

    def _pinged(self, node: ModelNode) -> None:
        node.responding = node.agent.death is None
        self._node_changed(node)
