"""All I/O with the journal, and the log line that goes with each decision."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.runtime.actor import Actor, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.ports import Clock, Journal
from nodemanager.model.records import Decision, Entry, Fact, Kind, NodeRecord, Sample

log = logging.getLogger("nodemanager.decisions")


class JournalActor(Actor):
    """Writes in batches. After a failure it drops the decisions, and keeps the rest for the next write."""

    def __init__(self, runtime: Runtime, daemon: m.Ref, port: Journal) -> None:
        super().__init__(runtime)
        self._daemon, self._port = daemon, port
        self._lane = WorkerPool(self, "journal")
        self._decisions: list[Decision] = []
        self._latest: dict[object, Entry] = {}
        self._receipts: list[object] = []
        self._scheduled = self._failing = False

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Store(entries, receipt):
                for entry in entries:
                    if isinstance(entry, Decision):
                        self._decisions.append(entry)
                    else:
                        self._latest[_key(entry)] = entry
                if receipt is not None:
                    self._receipts.append(receipt)
                if not self._scheduled:
                    self._scheduled = True
                    self.soon(self._write)
            case _:
                super().on_receive(message)

    def _write(self) -> None:
        if self._lane.full:
            return
        self._scheduled = False
        states, receipts = self._latest, self._receipts
        entries: list[Entry] = [*states.values(), *self._decisions]
        self._decisions, self._latest, self._receipts = [], {}, []
        self._lane.call(partial(self._port.write, entries), partial(self._on_written, states, receipts))

    def _on_written(
        self,
        states: dict[object, Entry],
        receipts: list[object],
        outcome: NodeManagerError | None,
    ) -> None:
        if outcome or self._failing:
            self._daemon.tell(m.Trouble.of("writing the journal", outcome, "journal_errors"))
        self._failing = outcome is not None
        if outcome:
            self._latest = dict(list((states | self._latest).items())[-_KEPT_WHILE_FAILING:])
        for receipt in receipts:
            self._daemon.tell(receipt)
        if self._scheduled:
            self._write()


_KEPT_WHILE_FAILING = 50_000


def _key(entry: NodeRecord | Fact | Sample) -> object:
    if isinstance(entry, Sample):
        return entry.series, entry.at
    return type(entry), entry.key if isinstance(entry, Fact) else entry.name


class Recorder:
    """How the deciding actors say what they decided."""

    def __init__(self, clock: Clock, journal: m.Ref, dry_run: bool) -> None:
        self._clock, self._journal = clock, journal
        self._prefix = "dry run: would " if dry_run else ""

    def decide(
        self, kind: Kind, reason: str, nodes: Sequence[str] = (), jobs: Sequence[str] = (), by: str = ""
    ) -> None:
        decision = Decision(self._clock.unix_time(), kind, reason, tuple(nodes), tuple(jobs), by)
        level = logging.WARNING if kind in (Kind.PROBLEM, Kind.LOST) else logging.INFO
        if log.isEnabledFor(level):
            prefix = self._prefix if kind in _ACTIONS else ""
            log.log(level, "%s%s", prefix, decision.line, extra={"decision": decision})
        self.store(decision)

    def store(self, *entries: Entry, receipt: object = None) -> None:
        self._journal.tell(m.Store(entries, receipt))


_ACTIONS = (
    Kind.LAUNCH,
    Kind.OPEN,
    Kind.CORDON,
    Kind.UNCORDON,
    Kind.DRAIN,
    Kind.CANCEL,
    Kind.TERMINATE,
    Kind.REPAIR,
)
