"""Meters work, samples the fleet, and leaves a status in the journal for when the daemon is down.

It stands outside the actors and only looks at them, so it outlasts a reload and costs a replay nothing.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from nodemanager.actors.runtime.actor import ActorDied
from nodemanager.app import Service
from nodemanager.core.view import View
from nodemanager.journal import JournalReader
from nodemanager.model.errors import JournalError
from nodemanager.model.ports import Clock
from nodemanager.model.records import Entry, Fact, Series
from nodemanager.reports.cost import Day, work_done
from nodemanager.reports.offline_status import LAST_NODE_STATES, SUMMARY
from nodemanager.reports.status import row_of, summary
from nodemanager.reports.times import days
from nodemanager.reports.trend import fleet_sample
from nodemanager.settings.week import zone

log = logging.getLogger(__name__)

SAMPLE_EVERY = 30.0
_SHORTEST_TICK = 2.0
_NODES_PER_SECOND = 300
"""A larger fleet is looked at less often, so that looking takes a steady and small share of a core."""


class UsageSampler:
    """Runs on the loop's thread. Any thread may read `today`, which is replaced and never changed."""

    def __init__(
        self,
        clock: Clock,
        service: Callable[[], Service],
        journal: JournalReader,
        every: float = SAMPLE_EVERY,
    ) -> None:
        self._clock, self._service, self._every = clock, service, every
        self._journal = journal
        self.today = self._recall()
        self._tick = _SHORTEST_TICK
        self._sample_at = -math.inf
        self._standings: object = None
        self._news: object = None
        clock.call_later(0, self._on_tick)

    def update(self) -> None:
        """Bring the journal up to date now, as after a command or before the process ends."""
        self._sample_at = -math.inf
        self._look()

    def _recall(self) -> Day:
        unix_time = self._clock.unix_time()
        with suppress(JournalError):
            if last := self._journal.samples(Series.WORK, -math.inf, unix_time + 1, step=math.inf):
                return Day.of(last[0])
        return Day(0.0, unix_time, {})

    def _on_tick(self) -> None:
        self._look()
        self._clock.call_later(self._tick, self._on_tick)

    def _look(self) -> None:
        service = self._service()
        if service.runtime.halted:
            return
        try:
            view = service.view()
            if entries := [*self._meter(view), *self._notes(view)]:
                service.record(entries)
            self._tick = min(max(len(view.nodes) / _NODES_PER_SECOND, _SHORTEST_TICK), self._every)
        except ActorDied:
            raise
        except Exception:
            log.exception("the books could not be kept; decisions go on")

    def _meter(self, view: View) -> list[Entry]:
        """Returns the days that have ended. After a gap, jobs that still run count from their start."""
        if view.at < self.today.start:  # The clock was set back.
            self.today = self._recall()
        since, ended = min(self.today.metered_until, view.at), list[Entry]()
        if view.scheduler_stale:
            return ended
        for start, end in days(since, view.at, zone(view.settings.timezone)):
            if start != self.today.start and self.today.start:
                ended.append(self.today.sample())
            work = defaultdict(float, self.today.work if start == self.today.start else {})
            for payer, amount in work_done(view, max(since, start), min(view.at, end), self._tick):
                work[payer] += amount
            self.today = Day(start, min(view.at, end), dict(work))
        return ended

    def _notes(self, view: View) -> list[Entry]:
        entries: list[Entry] = []
        groups = defaultdict(list)
        for row in map(row_of, view.nodes):
            groups[row["state"], row["reason"], row["held"], row["outdated"]].append(row["name"])
        if groups != self._standings and not view.scheduler_stale:
            self._standings = groups
            entries.append(Fact(LAST_NODE_STATES, [[*standing, names] for standing, names in groups.items()]))
        news = view.stale, len(view.wishlist.results)
        due = self._clock.monotonic() >= self._sample_at
        if entries or due or news != self._news:
            self._news, status = news, summary(view)
            entries += [Fact(SUMMARY, status), *([self.today.sample()] if self.today.start else [])]
            if due and not view.scheduler_stale:
                self._sample_at = self._clock.monotonic() + self._every
                entries.append(fleet_sample(status))
        return entries
