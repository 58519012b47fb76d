"""The journal actor, which does all I/O with the journal, and the log line that goes with each decision."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodemanager.actors.runtime.actor import Actor, Ref, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core.events import CallEnded
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.ports import Journal
from nodemanager.model.records import Decision, Entry, Fact, JobRecord, Kind, NodeRecord, Sample

log = logging.getLogger("nodemanager.decisions")

_KEPT_WHILE_FAILING = 50_000
_CHANGES_SOMETHING = (
    Kind.LAUNCH,
    Kind.OPEN,
    Kind.CORDON,
    Kind.UNCORDON,
    Kind.DRAIN,
    Kind.CANCEL,
    Kind.TERMINATE,
    Kind.REPAIR,
)


@dataclass(frozen=True, slots=True)
class Write:
    """Asks the journal actor to store entries."""

    entries: Sequence[Entry]
    on_written: Callable[[], object] | None = None
    """Called once these and all earlier entries have been written, or the write has failed."""


class JournalActor(Actor):
    """Writes in batches. After a failure it drops the decisions, and keeps the rest for the next write."""

    def __init__(self, runtime: Runtime, daemon: Ref, port: Journal) -> None:
        super().__init__(runtime)
        self._daemon, self._port = daemon, port
        self._workers = WorkerPool(self, "journal")
        self._decisions: list[Decision] = []
        self._latest: dict[object, Entry] = {}
        """The other entries that wait to be written. A later one replaces an earlier one of the same key."""
        self._callbacks: list[Callable[[], object]] = []
        self._write_queued = self._failing = False

    def on_receive(self, message: Any) -> None:
        match message:
            case Write(entries, on_written):
                for entry in entries:
                    if isinstance(entry, Decision):
                        self._decisions.append(entry)
                    else:
                        self._latest[_key(entry)] = entry
                if on_written:
                    self._callbacks.append(on_written)
                if not self._write_queued:
                    self._write_queued = True
                    self.soon(self._write)
            case _:
                super().on_receive(message)

    def _write(self) -> None:
        if self._workers.full:
            return
        self._write_queued = False
        latest, callbacks = self._latest, self._callbacks
        entries: list[Entry] = [*latest.values(), *self._decisions]
        self._decisions, self._latest, self._callbacks = [], {}, []
        self._workers.call(partial(self._port.write, entries), partial(self._on_written, latest, callbacks))

    def _on_written(
        self,
        written: dict[object, Entry],
        callbacks: list[Callable[[], object]],
        error: NodeManagerError | None,
    ) -> None:
        if error or self._failing:
            self._daemon.tell(CallEnded("writing the journal", error, "journal_errors"))
        self._failing = error is not None
        if error:
            self._latest = dict(list((written | self._latest).items())[-_KEPT_WHILE_FAILING:])
        for callback in callbacks:
            callback()
        if self._write_queued:
            self._write()


def _key(entry: NodeRecord | JobRecord | Fact | Sample) -> object:
    if isinstance(entry, JobRecord):
        return JobRecord, entry.key
    if isinstance(entry, Sample):
        return entry.series, entry.at
    return type(entry), entry.key if isinstance(entry, Fact) else entry.name


class Recorder:
    """Writes decisions to the log at once, and hands them and other entries to the journal actor together."""

    def __init__(self, journal: Ref | None, dry_run: bool) -> None:
        self._journal, self._dry_run = journal, dry_run
        self.entries: list[Entry] = []
        """What the next `flush` hands over."""

    def record(self, decision: Decision) -> None:
        level = logging.WARNING if decision.kind in (Kind.PROBLEM, Kind.LOST) else logging.INFO
        if log.isEnabledFor(level):
            prefix = "dry run: would " if self._dry_run and decision.kind in _CHANGES_SOMETHING else ""
            log.log(level, "%s%s", prefix, decision.line, extra={"decision": decision})
        self.entries.append(decision)

    def flush(self, on_written: Callable[[], object] | None = None) -> None:
        entries, self.entries = self.entries, []
        if self._journal:
            self._journal.tell(Write(entries, on_written))
        elif on_written:
            on_written()
