"""The scheduler actor, which does all I/O with the scheduler: polls, writes, templates, probes and notes."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.actors.poller import Poller
from nodemanager.actors.runtime.actor import Alarm, Ref, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core.actions import (
    Annotate,
    Probe,
    ReadSoon,
    SetDesiredChange,
    StartMonitor,
    SteerJobs,
    SyncTemplates,
)
from nodemanager.core.events import READING_THE_SCHEDULER, CallEnded, Probed, SchedulerRead
from nodemanager.model.errors import NodeManagerError, StandingBy
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Scheduler
from nodemanager.model.snapshot import Change, NodeReport, Snapshot, Steering
from nodemanager.model.wishlist import JobNote
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.node.repair import is_due
from nodemanager.settings.schema import Settings

_BATCHING_S = 0.05
"""The time for which a change waits, so that others can share its write."""
_NOTES_PER_POLL = 20


def _with_templates(offers: Sequence[Offer]) -> list[Offer]:
    return [offer for offer in offers if offer.templates]


class SchedulerActor(Poller[Snapshot]):
    """Reads and writes share one worker, so a read that follows a write shows it. Probes have their own."""

    topic = READING_THE_SCHEDULER
    counter = "scheduler_read_errors"
    shortest_gap_s = _BATCHING_S

    def __init__(
        self, runtime: Runtime, daemon: Ref, port: Scheduler, settings: Settings, offers: Sequence[Offer]
    ) -> None:
        policies = [settings.policy, *(pool.policy for pool in settings.pools.values())]
        polls_before_sleep = max(policy.consecutive_idle_count for policy in policies)
        super().__init__(runtime, daemon, port, settings.scheduler.poll, polls_before_sleep)
        self.workers = WorkerPool(self, "scheduler")
        self._port = port
        self._desired: dict[str, Change] = {}
        self._tried: set[Change] = set()
        """The changes tried since the last regular poll, so that a failing write is not retried at once."""
        self._write_timer = Alarm(self, self._write)
        self._offers = _with_templates(offers)
        self._templates_synced = self._syncing_templates = False
        self._complete_partitions: object = None
        """The last `Snapshot.partitions` that had every offer, which need not be searched again."""
        self._sync_attempts = 0
        self._sync_at_mono = 0.0
        self._probe_workers = WorkerPool(self, "probe")
        self._to_probe: dict[str, NodeReport] = {}
        self._to_probe_again: dict[str, NodeReport] = {}
        self._notes: Mapping[str, JobNote] = {}
        self._notes_written: dict[str, JobNote] = {}
        self._steering: Mapping[str, Steering] | None = None
        """What the latest plan wants added to waiting jobs. None before the first plan."""
        self._steering_tried: Mapping[str, Steering] | None = None
        """What has been tried since the last regular poll."""

    def on_receive(self, message: Any) -> None:
        match message:
            case SetDesiredChange(node, None):
                self._desired.pop(node, None)
            case SetDesiredChange(node, change) if change:
                self._desired[node] = change
                self._write_timer.set_by(self.clock.monotonic() + _BATCHING_S)
            case ReadSoon():
                self.read_soon()
            case StartMonitor():
                self.stay_awake()  # The new monitor counts idle polls from now.
            case SyncTemplates(offers):
                self._offers, self._complete_partitions = _with_templates(offers), None
                self._templates_synced, self._sync_at_mono = False, 0.0
                self.wake()
            case Probe(nodes):
                self._to_probe.update((node.name, node) for node in nodes)
                self._probe()
            case Annotate(notes):
                self._notes = notes
                self._notes_written = {job: note for job, note in self._notes_written.items() if job in notes}
                self.wake()
            case SteerJobs(jobs):
                self._steering = jobs
                if self._steering_is_due():
                    self._write_timer.set_by(self.clock.monotonic() + _BATCHING_S)
            case _:
                super().on_receive(message)

    def read(self) -> Snapshot:
        return self._port.read()

    def publish(self, value: Snapshot, began_at_mono: float) -> None:
        if value.partitions is not self._complete_partitions:
            is_complete = all(offer.key in value.partitions for offer in self._offers)
            self._complete_partitions = value.partitions if is_complete else None
        if self._complete_partitions is None:
            self._templates_synced = False
        elif self._templates_synced:
            self._sync_attempts = 0
        self.daemon.tell(SchedulerRead(value, self.polls))
        if self._desired or self._steering_is_due():
            self._write_timer.set_by(self.clock.monotonic() + _BATCHING_S)

    def has_work(self) -> bool:
        unwritten = not self._templates_synced or self._notes_written != self._notes
        unwritten = unwritten or self._steering_is_due()
        return unwritten or bool(self._to_probe_again) or bool(self._due_changes())

    def on_poll(self) -> None:
        self._tried.clear()
        self._steering_tried = None
        self._to_probe, self._to_probe_again = self._to_probe_again | self._to_probe, {}
        self._probe()
        sync_is_due = not self._templates_synced and self.clock.monotonic() >= self._sync_at_mono
        if sync_is_due and not self._syncing_templates:
            self._syncing_templates = self._templates_synced = True
            self.workers.call(partial(self._port.advertise, self._offers), self._on_templates_synced)
        unwritten = ((job, note) for job, note in self._notes.items() if self._notes_written.get(job) != note)
        if notes := dict(itertools.islice(unwritten, _NOTES_PER_POLL)):
            self._notes_written.update(notes)
            self.workers.call(partial(self._port.annotate, notes), partial(self._on_annotated, notes))

    def _steering_is_due(self) -> bool:
        return self.latest is not None and self._steering not in (None, self.latest.steered)

    def _on_annotated(self, notes: Mapping[str, JobNote], error: NodeManagerError | None) -> None:
        # Only notes that were never sent are tried again, since refused ones would block the rest.
        if isinstance(error, StandingBy):
            self._notes_written = {job: note for job, note in self._notes_written.items() if job not in notes}
        self._report("explaining to users", error)

    def _on_templates_synced(self, error: NodeManagerError | None) -> None:
        self._syncing_templates = False
        if error:
            self._templates_synced = False
        if isinstance(error, StandingBy):
            return
        self._sync_at_mono = self.clock.monotonic() + backoff_s(
            self._sync_attempts, 1, 60, self.runtime.random
        )
        self._sync_attempts += 1
        self._report("creating templates", error)

    def _due_changes(self) -> list[Change]:
        nodes = self.latest.nodes if self.latest else {}
        return [change for node, change in self._desired.items() if is_due(change, nodes.get(node))]

    def _write(self) -> None:
        if self.workers.full:
            return  # Behind a slow call, what is desired may change before the write would begin.
        # Jobs are steered first, so that a node which is undrained goes to the job that it is meant for.
        steers = self._steering_is_due() and self._steering != self._steering_tried
        if steers:
            self._steering_tried = self._steering
            steer = partial(self._port.steer, self._steering or {})
            self.workers.call(steer, partial(self._report, "changing the constraints of waiting jobs"))
        changes = [change for change in self._due_changes() if change not in self._tried]
        if changes:
            self._tried.update(changes)
            self.workers.call(partial(self._apply, changes), partial(self._report, "changing nodes"))
        if steers or changes:
            self.read_now()

    def _apply(self, changes: Sequence[Change]) -> None:
        """Make the changes, on the worker. The scheduler has no compare-and-set, so look once more first."""
        nodes = self._port.read_nodes()
        still_desired = [change for change in changes if self._desired.get(change.node) == change]
        if due := [change for change in still_desired if is_due(change, nodes.get(change.node))]:
            self._port.apply(due, nodes)

    def _report(self, topic: str, error: NodeManagerError | None) -> None:
        if not isinstance(error, StandingBy):
            self.daemon.tell(CallEnded(topic, error, "scheduler_write_errors"))

    def _probe(self) -> None:
        if self._to_probe and not self._probe_workers.full:
            nodes, self._to_probe = self._to_probe, {}
            work = partial(self._port.probe, list(nodes.values()))
            self._probe_workers.call(work, partial(self._on_probed, nodes))

    def _on_probed(self, nodes: dict[str, NodeReport], outcome: set[str] | NodeManagerError) -> None:
        if isinstance(outcome, NodeManagerError):
            # That says nothing about the nodes, so they are probed again at the next poll.
            self._to_probe_again |= nodes
            self.daemon.tell(CallEnded("probing nodes", outcome, "scheduler_read_errors"))
            self.wake()
        else:
            self.daemon.tell(CallEnded("probing nodes"))
            self.daemon.tell(Probed({name: name in outcome for name in nodes}))
        self._probe()
