"""Meters work, samples the fleet, and stores a status in the journal for when the daemon is down.

The sampler is not an actor, so it outlasts a reload and a replay can run without it. It reads the daemon's
view, and tells the daemon only what each account's work has cost.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from nodemanager.actors.runtime.actor import ActorDied
from nodemanager.api.job_log import JobLog
from nodemanager.app import Service
from nodemanager.core.accounts import ACCOUNT_WORK
from nodemanager.core.events import WorkMetered
from nodemanager.core.view import View
from nodemanager.journal import JournalReader
from nodemanager.model.errors import JournalError
from nodemanager.model.ports import Clock
from nodemanager.model.records import Entry, Fact, Series
from nodemanager.reports.cost import DailyWork, work_done
from nodemanager.reports.offline_status import LAST_NODE_STATES, SUMMARY
from nodemanager.reports.status import summary
from nodemanager.reports.times import named_periods
from nodemanager.reports.trend import fleet_sample
from nodemanager.settings.week import zone

log = logging.getLogger(__name__)

SAMPLE_EVERY_S = 30.0
_MIN_TICK_S = 2.0
_NODES_PER_SECOND = 300
"""The nodes that add one second to the tick, so that sampling a large fleet takes a small share of a core."""


class UsageSampler:
    """Reads the daemon's view every few seconds, on the loop's thread, and writes to the journal.

    Any thread may read `today`, because it is replaced and never changed in place.
    """

    def __init__(
        self,
        clock: Clock,
        service: Callable[[], Service],
        journal: JournalReader,
        every_s: float = SAMPLE_EVERY_S,
    ) -> None:
        self._clock, self._service, self._every_s = clock, service, every_s
        self._journal = journal
        self.today = self._load_last_day()
        self.jobs = JobLog()
        self._earlier_days: WorkMetered | None = None
        """Each account's work in this month before `today`. None until it has been read from the journal."""
        self._tick_s = _MIN_TICK_S
        self._next_sample_mono = -math.inf
        self._stored_states: object = None
        self._stored_outline: object = None
        clock.call_later(0, self._on_tick)

    def update(self) -> None:
        """Bring the journal up to date now, as after a command or before the process ends."""
        self._next_sample_mono = -math.inf
        self._sample()

    def _load_last_day(self) -> DailyWork:
        """Return the last day that the journal has metered, or an empty one."""
        unix_time = self._clock.unix_time()
        with suppress(JournalError):
            if last := self._journal.samples(Series.WORK, -math.inf, unix_time + 1, step=math.inf):
                return DailyWork.from_sample(last[0])
        return DailyWork(0.0, unix_time, {})

    def _on_tick(self) -> None:
        self._sample()
        self._clock.call_later(self._tick_s, self._on_tick)

    def _sample(self) -> None:
        service = self._service()
        if service.runtime.halted:
            return
        try:
            view = service.view()
            if entries := [*self._meter(view), *self._status_entries(view)]:
                service.record(entries)
            if view.settings.limits.account_budgets:
                service.tell(self._work_by_account(view))
            self._tick_s = min(max(len(view.nodes) / _NODES_PER_SECOND, _MIN_TICK_S), self._every_s)
        except ActorDied:
            raise
        except Exception:
            log.exception("sampling usage for `cost` and the charts failed; scaling goes on")

    def _meter(self, view: View) -> list[Entry]:
        """Add the work since the last tick to `today`, and return the records of days and jobs that ended.

        After a gap in metering, the jobs that still run are counted for their whole part of the gap.
        """
        if view.at < self.today.start:  # The clock was set back.
            self.today, self._earlier_days = self._load_last_day(), None
        if view.scheduler_stale:
            return []
        since = min(self.today.metered_until, view.at)
        ended: list[Entry] = [*self.jobs.follow(view, since)]
        for start, end in named_periods("day", since, view.at, zone(view.settings.timezone)).values():
            if start != self.today.start and self.today.start:
                ended += [self.today.to_sample(), *self.jobs.start_day(start)]
                self._earlier_days = self._work_by_account(view)
            work = defaultdict(float, self.today.work if start == self.today.start else {})
            for job, payer, amount in work_done(view, max(since, start), end, self._tick_s):
                work[payer] += amount
                self.jobs.charge(job, amount)
            self.today = DailyWork(start, end, dict(work))
        return ended

    def _work_by_account(self, view: View) -> WorkMetered:
        """Return what each account's work has cost in this month, up to the end of `today`."""
        month_start = view.spending.month.start
        if self._earlier_days is None or self._earlier_days.month_start != month_start:
            self._earlier_days = WorkMetered(month_start, {})
            with suppress(JournalError):
                samples = self._journal.samples(Series.WORK, month_start, self.today.start)
                self._earlier_days = _with_work(self._earlier_days, map(DailyWork.from_sample, samples))
        return _with_work(self._earlier_days, [self.today])

    def _status_entries(self, view: View) -> list[Entry]:
        """Return the node states, the summary and the samples that have changed or are due."""
        entries: list[Entry] = []
        groups = defaultdict(list)
        for each in view.nodes:
            is_held = each.node.held_until is not None
            groups[each.state, each.reason, is_held, each.outdated].append(each.node.name)
        if groups != self._stored_states and not view.scheduler_stale:
            self._stored_states = groups
            entries.append(Fact(LAST_NODE_STATES, [[*fields, names] for fields, names in groups.items()]))
        outline = view.stale, view.wishlist.result_count
        due = self._clock.monotonic() >= self._next_sample_mono
        if entries or due or outline != self._stored_outline:
            self._stored_outline, status = outline, summary(view)
            entries.append(Fact(SUMMARY, status))
            if self.today.start:
                metered = self._work_by_account(view)
                entries += [self.today.to_sample(), Fact(ACCOUNT_WORK, [metered.month_start, metered.work])]
            if due and not view.scheduler_stale:
                entries += self.jobs.running()
                self._next_sample_mono = self._clock.monotonic() + self._every_s
                entries.append(fleet_sample(status))
        return entries


def _with_work(metered: WorkMetered, days: Iterable[DailyWork]) -> WorkMetered:
    """Add the work of those of the days that are in the same month."""
    work = defaultdict(float, metered.work)
    for day in days:
        if day.start >= metered.month_start:
            for payer, amount in day.work.items():
                work[payer.account] += amount
    return WorkMetered(metered.month_start, dict(work))
