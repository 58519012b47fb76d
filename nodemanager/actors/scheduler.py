"""All I/O with the scheduler: polls, batched writes, templates, probes and notes for users."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.poller import Poller
from nodemanager.actors.runtime.actor import Alarm, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Scheduler
from nodemanager.model.snapshot import Change, NodeReport, Snapshot
from nodemanager.policy.limits.backoff import back_off
from nodemanager.policy.node.repair import is_due
from nodemanager.settings.schema import Settings

_BATCHING = 0.05
_NOTES_PER_POLL = 20


class SchedulerActor(Poller[Snapshot]):
    topic = "reading the scheduler"
    counter = "scheduler_read_errors"
    soonest = _BATCHING

    def __init__(
        self, runtime: Runtime, daemon: m.Ref, port: Scheduler, settings: Settings, offers: Sequence[Offer]
    ) -> None:
        policies = [settings.policy, *(pool.policy for pool in settings.pools.values())]
        settle = max(policy.consecutive_idle_count for policy in policies)
        super().__init__(runtime, daemon, port, settings.scheduler.poll, settle)
        self.lane = WorkerPool(self, "scheduler")
        self._port = port
        self._wanted: dict[str, Change] = {}
        self._tried: set[Change] = set()
        """Since the last regular poll, so that a write that fails is not repeated in a tight loop."""
        self._flush = Alarm(self, self._write)
        self._offers = offers
        self._advertised = self._advertising = False
        self._advertise_attempts = 0
        self._advertise_at = 0.0
        self._probe_lane = WorkerPool(self, "probe")
        self._to_probe: dict[str, NodeReport] = {}
        self._reasons: Mapping[str, str] = {}
        self._noted: dict[str, str] = {}

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Want(node, None):
                self._wanted.pop(node, None)
            case m.Want(node, change) if change:
                self._wanted[node] = change
                self._flush.set_by(self.clock.monotonic() + _BATCHING)
            case m.Refresh():
                self.refresh()
            case m.Advertise(offers):
                self._offers, self._advertised, self._advertise_at = offers, False, 0.0
                self.wake()
            case m.Probe(nodes):
                self._to_probe.update((node.name, node) for node in nodes)
                self._probe()
            case m.Annotate(reasons):
                self._reasons = reasons
                self._noted = {job: reason for job, reason in self._noted.items() if job in reasons}
                self.wake()
            case _:
                super().on_receive(message)

    def read(self) -> Snapshot:
        return self._port.read()

    def publish(self, value: Snapshot, began: float) -> None:
        if all(offer.key in value.partitions for offer in self._offers):
            if self._advertised:
                self._advertise_attempts = 0
        else:
            self._advertised = False
        self.daemon.tell(m.SchedulerRead(value, self.polls))
        if self._wanted:
            self._flush.set_by(self.clock.monotonic() + _BATCHING)

    def has_work(self) -> bool:
        return not self._advertised or self._noted != self._reasons or bool(self._due())

    def on_poll(self) -> None:
        self._tried.clear()
        if not self._advertised and not self._advertising and self.clock.monotonic() >= self._advertise_at:
            self._advertising = self._advertised = True
            self.lane.call(partial(self._port.advertise, self._offers), self._on_advertised)
        unsaid = ((job, reason) for job, reason in self._reasons.items() if self._noted.get(job) != reason)
        if notes := dict(itertools.islice(unsaid, _NOTES_PER_POLL)):
            self._noted.update(notes)
            self.lane.call(partial(self._port.annotate, notes), partial(self._report, "explaining to users"))

    def _on_advertised(self, outcome: NodeManagerError | None) -> None:
        self._advertising = False
        self._advertised = self._advertised and outcome is None
        self._advertise_at = self.clock.monotonic() + back_off(
            self._advertise_attempts, 1, 60, self.runtime.random
        )
        self._advertise_attempts += 1
        self._report("creating templates", outcome)

    def _due(self) -> list[Change]:
        nodes = self.latest.nodes if self.latest else {}
        return [change for node, change in self._wanted.items() if is_due(change, nodes.get(node))]

    def _write(self) -> None:
        # Behind a slow call, what is wanted may change before the write would begin.
        if self.lane.full or not (changes := [c for c in self._due() if c not in self._tried]):
            return
        self._tried.update(changes)
        self.lane.call(partial(self._apply, changes), partial(self._report, "changing nodes"))
        self.read_now()

    def _apply(self, changes: Sequence[Change]) -> None:
        """Runs on the lane. The scheduler has no compare-and-set, so look once more at the last moment."""
        nodes = self._port.read_nodes()
        wanted = [change for change in changes if self._wanted.get(change.node) == change]
        if due := [change for change in wanted if is_due(change, nodes.get(change.node))]:
            self._port.apply(due)

    def _report(self, topic: str, outcome: NodeManagerError | None) -> None:
        self.daemon.tell(m.Trouble.of(topic, outcome, "scheduler_write_errors"))

    def _probe(self) -> None:
        if self._to_probe and not self._probe_lane.full:
            nodes, self._to_probe = self._to_probe, {}
            work = partial(self._port.probe, list(nodes.values()))
            self._probe_lane.call(work, partial(self._on_probed, list(nodes)))

    def _on_probed(self, names: list[str], outcome: set[str] | NodeManagerError) -> None:
        if not isinstance(outcome, NodeManagerError):
            self.daemon.tell(m.Probed({name: name in outcome for name in names}))
        self._probe()
