"""The lease actor, which does all I/O with the lease, and the handle by which a daemon holds that lease."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodemanager.actors.runtime.actor import Actor, Alarm, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core import handover
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.lease import LeaseRecord, LeaseStore, Standby
from nodemanager.model.records import Fact, RecoveredState
from nodemanager.policy.lease import Contest

log = logging.getLogger(__name__)


class Lease:
    """One daemon's hold on the lease. It has a runtime of its own, so that it outlasts a reload.

    Any thread may call `standby` and `renew_soon`.
    """

    def __init__(
        self, runtime: Runtime, store: LeaseStore, name: str, duration_s: float, restart: Callable[[], None]
    ) -> None:
        """Begin to contend. `restart` must have the daemon started afresh with this lease, now or soon."""
        self.contest = Contest(name, duration_s, store.atomic)
        self.failure = ""
        self._runtime, self._store, self._restart = runtime, store, restart
        self._ask_daemon: Callable[[str], handover.Outgoing] | None = None
        self._daemon_leads = self._restarting = False
        self._last_acted_at = runtime.loop.unix_time()
        self._logged = ""
        self._store_lock = threading.Lock()
        self._actor = _LeaseActor.start(runtime, self)

    def standby(self) -> Standby | None:
        """Return why the daemon may not act at this moment, or None if it may."""
        contest = self.contest
        is_current = self._daemon_leads and not contest.others_may_have_acted
        if is_current and self.is_held():
            return None
        return Standby(contest.rival, contest.rival_is_alive, self.failure)

    def is_held(self) -> bool:
        return not self._runtime.halted and self.contest.may_act(self._runtime.loop.monotonic())

    def inheritance(self, recovered: RecoveredState) -> list[Fact]:
        """Return what a daemon that starts now must add to its journal's facts."""
        if not self.is_held():
            return []
        contest, now = self.contest, self._runtime.loop.unix_time()
        left = contest.handover if contest.others_may_have_acted else None
        return handover.inherit(contest.name, left, recovered.facts, self._last_acted_at, now)

    def attach(self, ask_daemon: Callable[[str], handover.Outgoing], leads: bool) -> None:
        """Note that the daemon has just started. It `leads` if it did so with its `inheritance`."""
        self._ask_daemon, self._daemon_leads, self._restarting = ask_daemon, leads, False
        if leads:
            self.contest.others_may_have_acted = False

    def renew_soon(self) -> None:
        """Write the lease now, because what it hands over has changed."""
        self._actor.tell(_RenewSoon())

    def halt(self) -> None:
        """Stop acting and renewing, and leave the lease to run out."""
        self._runtime.halt()

    def last_word(self) -> Callable[[], None]:
        """Halt, and return the blocking call that releases the lease. Use this before halting the daemon."""
        if self._runtime.halted:
            return lambda: None
        loop, contest = self._runtime.loop, self.contest
        outgoing = self._outgoing()
        left = outgoing.handover if outgoing else contest.handover
        # The next daemon could not count a VM that no listing shows yet, so it has to wait as after a crash.
        holder = contest.name if outgoing and outgoing.has_unlisted_launches else ""
        self.halt()

        def release() -> None:
            with self._store_lock, suppress(NodeManagerError):
                record = self._store.read() if contest.may_release(loop.monotonic()) else None
                if record and record.holder == contest.name and contest.may_release(loop.monotonic()):
                    now = round(loop.unix_time(), 3)
                    self._store.write(LeaseRecord(holder, now, record.duration_s, left))

        return release

    # For the actor.

    def read(self) -> LeaseRecord | None:
        with self._store_lock:
            return self._store.read()

    def write(self, record: LeaseRecord) -> None:
        with self._store_lock:
            if not self._runtime.halted:
                self._store.write(record)

    def with_handover(self, record: LeaseRecord) -> LeaseRecord:
        outgoing = self._outgoing()
        return record._replace(handover=outgoing.handover) if outgoing else record

    def follow_contest(self) -> None:
        """Restart the daemon when it gains the lease after another, or loses it to one. Log each change."""
        contest = self.contest
        gained = self.is_held() and self.standby() is not None
        lost = self._daemon_leads and bool(contest.rival)
        if self._ask_daemon and (gained or lost) and not self._restarting:
            self._restarting, self._daemon_leads = True, False
            self._restart()
        if self.standby() is None:
            self._last_acted_at = self._runtime.loop.unix_time()
        if self.is_held():
            if self._logged:
                log.info("this daemon holds the lease now, and acts")
            self._logged = ""
        elif contest.rival and contest.rival != self._logged:
            self._logged = contest.rival
            log.info("%s", Standby(contest.rival).reason)

    def _outgoing(self) -> handover.Outgoing | None:
        """Return what the daemon would leave to the next, unless another daemon may know better."""
        if self._ask_daemon and self._daemon_leads and not self.contest.others_may_have_acted:
            with suppress(NodeManagerError):
                return self._ask_daemon(self.contest.name)
        return None


@dataclass(frozen=True, slots=True)
class _RenewSoon:
    """Asks for the next renewal at once."""


class _LeaseActor(Actor):
    """Reads and writes the lease when the contest says so, on a worker that no other call can hold up."""

    def __init__(self, runtime: Runtime, lease: Lease) -> None:
        super().__init__(runtime)
        self._lease, self._contest = lease, lease.contest
        self._workers = WorkerPool(self, "lease")
        self._timer = Alarm(self, self._read)
        self._calling = self._again = False

    def on_start(self) -> None:
        self._read()

    def on_receive(self, message: Any) -> None:
        if not isinstance(message, _RenewSoon):
            super().on_receive(message)
        self._read()

    def _read(self) -> None:
        if self._calling:
            self._again = True
            return
        self._calling, self._again = True, False
        self._timer.clear()
        self._workers.call(self._lease.read, partial(self._on_read, self.clock.monotonic()))

    def _on_read(self, began_mono: float, outcome: LeaseRecord | NodeManagerError | None) -> None:
        if isinstance(outcome, NodeManagerError):
            self._finish(outcome)
        elif record := self._contest.after_read(outcome, began_mono, self.now()):
            record = self._lease.with_handover(record)
            self._workers.call(partial(self._lease.write, record), partial(self._on_written, record))
        else:
            self._finish(None)

    def _on_written(self, record: LeaseRecord, error: NodeManagerError | None) -> None:
        if error is None:
            self._contest.after_write(record, self.clock.monotonic())
        self._finish(error)

    def _finish(self, error: NodeManagerError | None) -> None:
        self._calling, self._lease.failure = False, str(error or "")
        now_mono = self.clock.monotonic()
        self._timer.set(now_mono if self._again else self._contest.next_read_mono(now_mono, bool(error)))
        self._lease.follow_contest()
