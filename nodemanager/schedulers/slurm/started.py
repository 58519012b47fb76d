"""Keeps the jobs that run or have ended as their rows come and go, with no I/O."""

from collections.abc import Collection, Iterable

from nodemanager.model.demand import EndedJob, RunningJob
from nodemanager.schedulers.slurm import records, sharing
from nodemanager.schedulers.slurm.headroom import Shares
from nodemanager.schedulers.slurm.records import Group, Started
from nodemanager.schedulers.slurm.site import SiteInfo


class StartedJobs:
    """The part of the queue that no longer waits. After rows have come or gone, `update` renews the lists."""

    def __init__(self) -> None:
        self.running: list[RunningJob] = []
        self.ended: list[EndedJob] = []
        self.completing_nodes: set[str] = set()
        """The nodes on which a job is still cleaning up. A node's own state can lack the flag."""
        self._running: list[tuple[RunningJob, Started]] = []
        self._records: dict[Started, None] = {}
        self._has_changed = False

    def add(self, record: Started) -> None:
        self._records[record] = None
        self._has_changed = True

    def remove(self, record: Started) -> None:
        del self._records[record]
        self._has_changed = True

    def update(self) -> None:
        """List the jobs by number. A list that comes out as before stays the same object."""
        if not self._has_changed:
            return
        self._has_changed = False
        started = sorted(self._records, key=lambda each: each.number.zfill(10))
        self._running = [(each.job, each) for each in started if isinstance(each.job, RunningJob)]
        running = [job for job, _ in self._running]
        ended = [each.job for each in started if isinstance(each.job, EndedJob)]
        if running != self.running:
            self.running = running
        if ended != self.ended:
            self.ended = ended
        self.completing_nodes = {name for each in started for name in each.completing_on}

    def occupants(self, groups: Iterable[Group], site: SiteInfo) -> list[sharing.Occupant]:
        """Return the running jobs, if a sharing rule applies to any of these groups."""
        rules = {group: rule for group in groups if any(rule := group.sharing_rule(site))}
        if not rules:
            return []
        return [sharing.Occupant(job, *rules.get(each.group, (None, False))) for job, each in self._running]

    def nodes_running_only(self, partitions: Collection[str]) -> set[str]:
        """Return the nodes whose running jobs are all in these partitions."""
        theirs: set[str] = set()
        others: set[str] = set()
        for job, record in self._running if partitions else ():
            (theirs if record.group.request.partitions in partitions else others).update(job.nodes)
        return theirs - others

    def shares(self, site: SiteInfo) -> list[tuple[RunningJob, Shares]]:
        """Return what each running job takes of the limits that it shares."""
        running = []
        for job, record in self._running:
            shares = record.group.running_shares(site)
            if record.array:
                shares = [*shares, (records.throttle(record.array, 0), 1)]
            running.append((job, shares))
        return running
