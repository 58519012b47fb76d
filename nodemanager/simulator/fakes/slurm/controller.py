"""The modelled controller: how jobs start and end and how nodes die. It sets no timer while at rest."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial

from nodemanager.model.demand import EndedJob, RunningJob
from nodemanager.model.machines import Machine, OfferKey, cluster_feature
from nodemanager.model.ports import Clock
from nodemanager.model.snapshot import DrainState, NodeReport, Snapshot
from nodemanager.simulator.fakes.slurm.fit import Allocation, add
from nodemanager.simulator.fakes.slurm.node_index import Room
from nodemanager.simulator.fakes.slurm.placement import backfill_pass, main_pass
from nodemanager.simulator.fakes.slurm.queue import Queue
from nodemanager.simulator.fakes.slurm.state import Agent, Delays, JobState, Kill, Node, Submission, Task
from nodemanager.simulator.fakes.watchers import Watchers

ENDED_JOB_AGE = 300.0
"""Slurm's `MinJobAge`."""
SICK_RUNTIME = 1.0


class Controller:
    def __init__(
        self,
        clock: Clock,
        cluster: str,
        delays: Delays | None = None,
        partitions: Mapping[str, str | None] | None = None,
    ) -> None:
        """`partitions` gives the feature that selects each one's nodes, or None for all nodes."""
        self.delays = delays or Delays()
        self.up = True
        self.nodes: dict[str, Node] = {}
        self.agents: dict[str, Agent] = {}
        self.tasks: dict[str, Task] = {}
        self.unfinished = 0
        self.killed: list[Kill] = []
        self.annotations: dict[str, str] = {}
        """The latest reason shown to each job's owner."""
        self.fired: Counter[str] = Counter()
        """How often each fault took effect."""
        self._clock = clock
        self._our_feature = cluster_feature(cluster)
        self._partitions = partitions or {"main": None}
        self._serial = itertools.count()
        self._queue = Queue()
        self._room = Room()
        self._main_due = self._backfill_due = False
        self._reports: dict[str, NodeReport] = {}
        self._running: dict[Task, RunningJob] = {}
        self._ended: deque[EndedJob] = deque()
        self._headroom: dict[str, float] = {}
        self._templates: dict[OfferKey, frozenset[str]] = {}
        self._snapshot = Snapshot()
        self._stale: set[str] = set()
        self._watchers = Watchers(clock)

    def snapshot(self) -> Snapshot:
        """The present state, even while the controller is down. What has not changed is the same object."""
        if stale := self._stale:
            old, self._stale = self._snapshot, set()
            self._snapshot = Snapshot(
                nodes=self._reports.copy() if "nodes" in stale else old.nodes,
                waiting=self._queue.jobs(),
                running=tuple(self._running.values()) if "running" in stale else old.running,
                ended=tuple(self._ended) if "ended" in stale else old.ended,
                headroom=self._headroom.copy() if "headroom" in stale else old.headroom,
                partitions=self._templates,
            )
        return self._snapshot

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        if not self.up or self._stale or seen is not self._snapshot:
            return False
        self._watchers.add(wake)
        return True

    def _changed(self, what: str) -> None:
        self._stale.add(what)
        self._watchers.wake()

    def in_partitions(self, machine: Machine) -> Machine:
        names = (name for name, key in self._partitions.items() if key is None or key in machine.features)
        return machine._replace(partitions=frozenset(names))

    def _refile(self, node: Node) -> None:
        """Every change to a node ends here."""
        if self.nodes.get(node.name) is not node:
            return
        report = node.report(self._our_feature)
        if report != self._reports.get(node.name):
            self._reports[node.name] = report
            self._room.file(node)
            self._changed("nodes")
            self._stir()

    def _refile_job(self, submission: Submission) -> None:
        self._queue.file(submission)
        self._changed("waiting")
        self._stir()

    def _enqueue(self, submission: Submission) -> None:
        if (wait := submission.job.begin_at - self._clock.unix_time()) > 0 and submission.job.begin_at:
            submission.deferred = True
            self._clock.call_later(wait, partial(self._begin, submission))
        self._refile_job(submission)

    def _begin(self, submission: Submission) -> None:
        submission.deferred = False
        self._queue.file(submission)
        self._stir()

    def _stir(self) -> None:
        if not self._main_due and self._queue.groups and self._room:
            self._main_due = True
            self._clock.call_later(self.delays.schedule, self._main_pass)

    def _main_pass(self) -> None:
        blocked = self.up and main_pass(self._queue, self._room, self._headroom, self._start)
        self._main_due = False
        if blocked and (interval := self.delays.backfill) and not self._backfill_due:
            self._backfill_due = True
            self._clock.call_later(
                interval - math.fmod(self._clock.monotonic(), interval), self._backfill_pass
            )

    def _backfill_pass(self) -> None:
        self._backfill_due = False
        if self.up:
            backfill_pass(self._queue, self._room, self._headroom, self._start, self._clock.monotonic())

    def _start(self, submission: Submission, allocation: Allocation) -> None:
        task, job = submission.waiting.popleft(), submission.job
        task.start, task.nodes = self._clock.monotonic(), tuple(node.name for node in allocation)
        task.runs += 1
        for node, share in allocation.items():
            node.tasks[task] = share
            node.free = add(node.free, share, -1)
            self._refile(node)
        cpus = sum(share.cpus for share in allocation.values())
        self._running[task] = RunningJob(
            task.id, task.nodes, job.user, job.account, cpus, self._clock.unix_time(), job.time_limit
        )
        self._count_running(task, 1)
        self._refile_job(submission)
        self._run(task, allocation)

    def _run(self, task: Task, allocation: Allocation) -> None:
        runtime, outcome = task.runtime, JobState.FAILED if task.fails else JobState.COMPLETED
        for node in allocation:
            if node.agent.death:
                self.killed.append(Kill(task.id, node.name, self._clock.monotonic(), node.agent.death))
                return
            if node.agent.sick:
                self.fired["job failed by a sick node"] += 1
                runtime, outcome = SICK_RUNTIME, JobState.FAILED
        task.timer = self._clock.call_later(runtime, partial(self._finish, task, outcome))

    def _count_running(self, task: Task, step: int) -> None:
        self._changed("running")
        for name, amount in task.array.job.quotas:
            if name in self._headroom:
                self._headroom[name] -= step * amount
                self._changed("headroom")
                self._stir()

    def _finish(self, task: Task, outcome: JobState) -> None:
        if run := self._running.get(task):
            self._vacate(task)
            if outcome in (JobState.COMPLETED, JobState.FAILED):
                unix_time, failed = self._clock.unix_time(), outcome is JobState.FAILED
                while self._ended and self._ended[0].ended_at < unix_time - ENDED_JOB_AGE:
                    self._ended.popleft()
                self._ended.append(EndedJob(task.id, task.nodes, run.user, failed, run.started_at, unix_time))
                self._changed("ended")
        task.end, task.outcome = self._clock.monotonic(), outcome
        self.unfinished -= 1

    def _vacate(self, task: Task) -> None:
        self._halt(task)
        del self._running[task]
        self._count_running(task, -1)
        for name in task.nodes:
            node = self.nodes[name]
            node.free = add(node.free, node.tasks.pop(task))
            node.last_busy = self._clock.unix_time()
            if node.agent.death or node.agent.stuck:
                self.fired["stuck completing"] += node.agent.stuck
                node.completing += 1
            elif self.delays.completing:
                node.completing += 1
                self._clock.call_later(self.delays.completing, partial(self._cleaned_up, node))
            self._refile(node)

    def _cleaned_up(self, node: Node) -> None:
        node.completing = max(node.completing - 1, 0)
        self._refile(node)

    def _halt(self, task: Task) -> None:
        if task.timer:
            task.timer.cancel()
            task.timer = None

    def _kill_work(self, node: Node, cause: str) -> None:
        for task in node.tasks:
            if task.timer:
                self._halt(task)
                self.killed.append(Kill(task.id, node.name, self._clock.monotonic(), cause))

    def _set_down(self, node: Node, cause: str, requeue_delay: float) -> None:
        self._kill_work(node, cause)
        node.down = True
        for task in list(node.tasks):
            if task.array.requeue:
                self._put_back(task, requeue_delay)
            else:
                self._finish(task, JobState.NODE_FAIL)
        node.completing = 0
        self._refile(node)

    def _put_back(self, task: Task, delay: float) -> None:
        self._vacate(task)
        task.start, task.nodes = None, ()
        begin_at = self._clock.unix_time() + delay if delay else 0.0
        job = task.array.job._replace(id=task.id, copies=1, begin_at=begin_at)
        rank = (*task.array.rank[:2], next(self._serial))
        task.array = Submission(job, rank, deque([task]))
        self._enqueue(task.array)

    def _fell_silent(self, node: Node) -> None:
        node.responding = False
        self._refile(node)

    def _gave_up(self, node: Node) -> None:
        if self.nodes.get(node.name) is node and not node.down:
            if node.drain_state in (DrainState.OPEN, DrainState.STARTUP):
                node.drain_state, node.reason = DrainState.EXTERNAL, "Not responding"
            self._set_down(node, "not responding", self.delays.requeue)

    def _open(self, node: Node, ping: bool) -> None:
        """With `ping`, it takes no job until it has answered one."""
        if node.down and node.agent.death:
            self._clock.call_later(self.delays.down, partial(self._gave_up, node))
        node.drain_state, node.reason, node.down, node.last_busy = (
            DrainState.OPEN,
            "",
            False,
            self._clock.unix_time(),
        )
        if ping:
            node.responding = False
            self._clock.call_later(self.delays.ping, partial(self._pinged, node))
        self._refile(node)

    def _pinged(self, node: Node) -> None:
        node.responding = node.agent.death is None
        self._refile(node)
