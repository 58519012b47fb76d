"""The Scheduler port. A poll of a quiet cluster runs two commands: one for nodes and one for jobs."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterable, Mapping, Sequence

from nodemanager.model.demand import Job
from nodemanager.model.errors import NodeManagerError, SchedulerError
from nodemanager.model.findings import Finding
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.snapshot import Change, DrainState, NodeReport, SetDown, SetDrainState, Snapshot
from nodemanager.model.vms import Joining
from nodemanager.schedulers.slurm import doctor, jobs, rows, spot, trial
from nodemanager.schedulers.slurm.census import Census
from nodemanager.schedulers.slurm.changes import commands_for, refusals
from nodemanager.schedulers.slurm.commands import Commands, MissingCommand
from nodemanager.schedulers.slurm.joining import joining
from nodemanager.schedulers.slurm.nodes import Node
from nodemanager.schedulers.slurm.probe import answering
from nodemanager.schedulers.slurm.queue import Queue
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.schedulers.slurm.site import Site, read_config, read_site, why_too_old
from nodemanager.schedulers.slurm.templates import Templates, is_template
from nodemanager.schedulers.slurm.values import warn_once
from nodemanager.settings.schema import Settings

_SITE_LIFE = 30.0
"""Seconds for which templates, partitions and limits are not read again."""
_SITE_LIFE_UNDER_DEMAND = 10.0
_RERUN_PAUSE = 3.0
"""A node that outlives a job's run refuses its next one for a moment."""


class Slurm:
    def __init__(self, settings: Settings) -> None:
        own = settings.scheduler if isinstance(settings.scheduler, SlurmSettings) else SlurmSettings()
        self._settings = settings
        self._commands = Commands(own.timeout)
        self._live = Census(self._commands, settings.cluster)
        self._all = Census(self._commands, settings.cluster, future=True)
        self._live.twin, self._all.twin = self._all, self._live
        self._templates = Templates(self._commands, settings.cluster)
        self._queue = Queue()
        self._offers: Sequence[Offer] | None = None
        self._landed: Mapping[OfferKey, frozenset[str]] = {}
        self._site = Site()
        self._site_read_at = -math.inf
        self._site_owners: set[tuple[str, ...]] = set()
        self._resumed: set[str] = set()
        self._requeued: dict[str, float] = {}
        self._fenced: set[str] = set()
        self._slurmd_port = 6818

    def verify(self) -> None:
        try:
            versions = [self._commands.run(name, "--version") for name in ("scontrol", "squeue", "sinfo")]
        except MissingCommand as error:
            raise NodeManagerError(str(error)) from None
        except SchedulerError:
            return  # Without a slurm.conf, even --version asks the controller for one.
        if reason := next(filter(None, map(why_too_old, versions)), None):
            raise NodeManagerError(reason)

    def read(self) -> Snapshot:
        try:
            return self._read()
        except SchedulerError:
            self._site_read_at = -math.inf  # A controller that comes back may have changed.
            raise

    def read_nodes(self) -> Mapping[str, NodeReport]:
        nodes = self._live.read()
        return _reports(nodes, jobs.nodes_held(self._commands).values())

    def apply(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        refused, failed = self._try(changes)
        if failed:
            # An update stops at a name that has just gone, so the rest are tried from a new look.
            refused, failed = self._try(changes)
        self._hurry_requeued()
        if self._queue.parked() and _opens(changes):
            jobs.release_parked(self._commands)
        if faults := failed + refused:
            raise SchedulerError("; ".join(faults[:3]))

    def advertise(self, offers: Sequence[Offer]) -> None:
        self._offers, self._site_read_at = list(offers), -math.inf
        config = read_config(self._commands)
        if reason := why_too_old(config["SLURM_VERSION"]):
            raise SchedulerError(reason)
        try:
            self._templates.reconcile(offers, self._all.read(), config.number("MaxNodeCount"))
        finally:
            with contextlib.suppress(SchedulerError):
                jobs.release_parked(self._commands)

    def annotate(self, reasons: Mapping[str, str]) -> None:
        jobs.annotate(self._commands, reasons)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        parts = {node.name: node.address.partition(" ") for node in nodes if node.address}
        return answering(
            {name: (host, int(port or self._slurmd_port)) for name, (host, _, port) in parts.items()}
        )

    def joining(self, offer: Offer, boot: Mapping[str, str]) -> Joining:
        return joining(offer, boot)

    def diagnose(self, offers: Sequence[Offer]) -> list[Finding]:
        return list(doctor.diagnose(self._commands, self._settings, offers))

    def run_test_job(self, node: str, timeout: float) -> Finding:
        return trial.run_test_job(self._commands, self._live, node, timeout)

    def _hurry_requeued(self) -> None:
        """The end of a SetDown, which later reads finish so that no call has to wait for it."""
        now = time.monotonic()
        due = {job for job, at in self._requeued.items() if at <= now}
        try:
            done = due - jobs.skip_requeue_delay(self._commands, due)
        except SchedulerError as error:
            warn_once(f"Some requeued jobs may have to wait out Slurm's requeue delay: {error}")
            return
        self._requeued = {job: at for job, at in self._requeued.items() if job not in done}

    def _read(self) -> Snapshot:
        self._hurry_requeued()
        nodes = self._live.read()
        self._queue.load(rows.read_rows(self._commands))
        self._refresh_site({name for name in nodes if is_template(name)})
        now = time.monotonic()
        self._queue.learn(rows.read_details(self._commands, self._queue.wanted(now)), now)
        waiting, running, ended, headroom = self._queue.jobs(self._site, time.time())
        reports = _reports(nodes, (job.nodes for job in running))
        self._fence_off_new(waiting, reports)
        return Snapshot(reports, waiting, running, ended, headroom, self._landed)

    def _buys_spot(self) -> bool:
        """Never in a dry run, which advertises nothing."""
        return any(offer.key.spot for offer in self._offers or ())

    def _fence_off_new(self, waiting: Sequence[Job], nodes: Mapping[str, NodeReport]) -> None:
        if not self._buys_spot() or not spot.spot_nodes(nodes):
            return
        non_preemptible = {job.id for job in waiting if job.shape[0].non_preemptible}
        if not non_preemptible <= self._fenced:
            try:
                spot.fence_off(self._commands, nodes)
            except SchedulerError as error:
                warn_once(f"Some jobs that cannot be requeued may start on spot nodes: {error}")
                return  # They are not recorded, so the next read tries again.
        self._fenced = non_preemptible

    def _refresh_site(self, resumed: set[str]) -> None:
        """Also at once when a template has been resumed, or a job comes under limits that may be new."""
        owners = self._queue.owners(only_new=True)
        life = _SITE_LIFE_UNDER_DEMAND if self._queue.has_waiting else _SITE_LIFE
        current = time.monotonic() - self._site_read_at < life
        if current and owners <= self._site_owners and resumed == self._resumed:
            return
        config = read_config(self._commands)
        nodes = self._all.read()
        threads = max((node.report.machine.threads_per_core for node in nodes.values()), default=1)
        self._site = read_site(self._commands, config, threads)
        self._slurmd_port = config.number("SlurmdPort")
        if self._offers is None:
            self._landed = self._templates.found(_offer_keys(self._settings), nodes)
        else:
            self._landed = self._templates.intact(self._offers, nodes)
        self._site_owners = self._queue.owners(only_new=False)
        self._site_read_at, self._resumed = time.monotonic(), resumed

    def _try(self, changes: Sequence[Change]) -> tuple[list[str], list[str]]:
        """Returns what was refused, and what failed. Slurm has no conditional write, so we look first."""
        nodes = self._live.read()
        held = jobs.nodes_held(self._commands)
        reports = _reports(nodes, held.values())
        dynamic = {name: node for name, node in reports.items() if node.dynamic}
        downed = {change.node for change in changes if isinstance(change, SetDown)} & dynamic.keys()
        for job, names in held.items():
            if not downed.isdisjoint(names):
                self._requeued[job] = time.monotonic() + _RERUN_PAUSE * (len(names) > 1)
        failed = []
        if _opens(changes) and self._buys_spot():
            try:
                spot.fence_off(self._commands, reports)
            except SchedulerError as error:
                self._fenced = set()  # Makes the next read try again.
                failed.append(str(error))
        for command in commands_for(changes, dynamic):
            try:
                self._commands.run(*command)
            except SchedulerError as error:
                failed.append(str(error))
        return list(refusals(changes, reports)), failed


def _opens(changes: Sequence[Change]) -> bool:
    return any(
        isinstance(change, SetDrainState) and change.drain_state is DrainState.OPEN for change in changes
    )


def _reports(nodes: Mapping[str, Node], held: Iterable[Iterable[str]]) -> dict[str, NodeReport]:
    reports = {name: node.report for name, node in nodes.items() if not (node.future or is_template(name))}
    for name in set(itertools.chain.from_iterable(held)):
        if name in reports and not reports[name].busy:
            reports[name] = reports[name]._replace(busy=True)
    return reports


def _offer_keys(settings: Settings) -> Iterable[OfferKey]:
    for name, pool in settings.pools.items():
        yield from (OfferKey(name, size, spot) for size in pool.sizes for spot in (False, True))
