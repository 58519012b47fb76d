"""Turns squeue's rows into a snapshot's jobs, with no I/O. An unchanged row is not parsed again."""

from collections.abc import Mapping
from typing import NamedTuple

from nodemanager.model.demand import EndedJob, Job, RunningJob
from nodemanager.model.snapshot import Steering
from nodemanager.schedulers.slurm import records, sharing
from nodemanager.schedulers.slurm.commands import SEPARATOR
from nodemanager.schedulers.slurm.headroom import headroom, quotas_held
from nodemanager.schedulers.slurm.listing import Listing
from nodemanager.schedulers.slurm.records import Group, Started, Waiting
from nodemanager.schedulers.slurm.rows import JobDetail, parse_row
from nodemanager.schedulers.slurm.site import SiteInfo
from nodemanager.schedulers.slurm.started import StartedJobs
from nodemanager.schedulers.slurm.waiting import WaitingJobs


class Jobs(NamedTuple):
    """The parts of a Snapshot that come from the queue."""

    waiting: list[Job]
    running: list[RunningJob]
    ended: list[EndedJob]
    headroom: dict[str, float]
    steered: dict[str, Steering]
    quotas_held: dict[str, tuple[tuple[str, float], ...]]


class JobQueue:
    """Slurm's queue, cached between reads. A job or a list of jobs that is unchanged stays the same object.

    Each read calls `load`, then `learn` with the details that `wanted` asks for, and then `jobs`.
    """

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._listing = Listing()
        self._records: dict[str, Waiting | Started] = {}
        """The record of each row, by the row's text."""
        self._groups: dict[str, Group] = {}
        self._waiting = WaitingJobs()
        self._started = StartedJobs()
        self._asked: dict[str, Waiting] = {}
        """The jobs that `wanted` last named, by number."""
        self._site = SiteInfo()

    def load(self, listing: Listing) -> None:
        """Replace the queue by these rows, and keep what is known about those that have not changed."""
        try:
            self._change(*listing.since(self._listing))
        except Exception:
            self._listing = Listing.of(list(self._records))  # The rows before the garbled one were taken in.
            raise
        self._listing = listing

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting.by_group)

    def waiting_users(self) -> set[str]:
        return {group.request.user for group in self._waiting.by_group}

    def limit_keys(self, *, only_new: bool) -> set[tuple[str, ...]]:
        """Return what decides the limits of each waiting job. The first of each key is the job's user."""
        groups = self._waiting.new_groups() if only_new else self._waiting.by_group
        requests = (group.request for group in groups)
        return {(r.user, r.association, r.qos, r.partitions, r.licences, r.reservation) for r in requests}

    def completing_nodes(self) -> set[str]:
        return self._started.completing_nodes

    def has_bad_constraints(self) -> bool:
        """Return whether Slurm holds any job as BadConstraints."""
        return bool(self._waiting.bad_constraints)

    def wanted(self, now_mono: float) -> list[str]:
        """Return the jobs whose details to read: one for each new request, and some from the front."""
        self._asked = {record.number: record for record in self._waiting.wanted(now_mono)}
        return list(self._asked)

    def learn(self, details: Mapping[str, JobDetail], now_mono: float) -> None:
        """Store the details that were read, by job number."""
        for number, record in self._asked.items():
            if detail := details.get(number):
                self._waiting.learn(record, detail, now_mono)

    def jobs(self, site: SiteInfo, unix_time: float) -> Jobs:
        if site != self._site:
            for group in self._groups.values():
                group.forget_site()
        self._site = site
        waiting, started = self._waiting, self._started
        waiting.update(site, unix_time)
        started.update()
        limits = {limit.name: limit for limit in waiting.limits}.values()
        shares = started.shares(site) if limits else []
        left, held = headroom(limits, shares, site.accounting), quotas_held(limits, shares, site.accounting)
        return Jobs(waiting.jobs, started.running, started.ended, left, waiting.steered, held)

    def occupants(self) -> list[sharing.Occupant]:
        """Return the running jobs, if a sharing rule applies to any job in the queue."""
        return self._started.occupants(self._groups.values(), self._site)

    def nodes_of_no_launch_jobs(self) -> set[str]:
        """Return the nodes whose running jobs are all in `scheduler.no_launch_partitions`."""
        return self._started.nodes_running_only(self._site.no_launch_partitions)

    def _change(self, new: list[str], gone: list[str]) -> None:
        before = {record.number: record for record in map(self._records.__getitem__, gone)}
        for text in new:
            earlier = before.pop(text.partition(SEPARATOR)[0], None) if before else None
            if not (isinstance(earlier, Waiting) and self._change_priority(earlier, text)):
                self._add(text, earlier)
        # Rows are removed last, so that a group outlasts a change in its only job.
        for text in filter(self._records.__contains__, gone):
            self._remove(text)

    def _change_priority(self, record: Waiting, text: str) -> bool:
        """Spare a job the parsing if only its priority has changed, as every job's does with its age."""
        old_text = record.text
        if not self._waiting.change_priority(record, text):
            return False
        self._records[text] = self._records.pop(old_text)
        return True

    def _add(self, text: str, earlier: Waiting | Started | None) -> None:
        """Take in a new row. `earlier` is the record of the same job's former row, if it had one."""
        row = parse_row(text)
        group = self._groups.get(row.request) or Group(row.request, self._cluster)
        if records.is_waiting(row):
            waiting = Waiting(text, row.number, group, "" if row.het_job == "N/A" else row.het_job)
            if isinstance(earlier, Waiting):
                waiting.job = earlier.job
                if earlier.group is group:
                    waiting.detail, waiting.detail_read_mono = earlier.detail, earlier.detail_read_mono
            self._records[text] = waiting
            self._waiting.add(waiting)
        else:
            started = records.read_started(row, group)
            if isinstance(earlier, Started) and earlier.job == started.job:
                started.job = earlier.job
            self._records[text] = started
            self._started.add(started)
        self._groups[group.text] = group
        group.size += 1

    def _remove(self, text: str) -> None:
        record = self._records.pop(text)
        if isinstance(record, Waiting):
            self._waiting.remove(record)
        else:
            self._started.remove(record)
        record.group.size -= 1
        if not record.group.size:
            del self._groups[record.group.text]
