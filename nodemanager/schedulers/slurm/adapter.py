"""The Scheduler port for Slurm. A poll of a quiet cluster runs two commands: for nodes, and for jobs."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nodemanager.model.demand import Job
from nodemanager.model.errors import NodeManagerError, SchedulerError
from nodemanager.model.findings import Finding
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.snapshot import (
    Change,
    DrainState,
    NodeReport,
    Remove,
    SetDown,
    SetDrainState,
    Snapshot,
    Steering,
)
from nodemanager.model.vms import Joining, Vm
from nodemanager.model.wishlist import JobNote
from nodemanager.schedulers.base import JobNeeds
from nodemanager.schedulers.slurm import doctor, job_needs, jobs, rows, sharing, spot, trial
from nodemanager.schedulers.slurm.arrays import Arrays
from nodemanager.schedulers.slurm.changes import commands_for, refusals, wait_before_undrain_s
from nodemanager.schedulers.slurm.commands import Commands, MissingCommand, name_lists
from nodemanager.schedulers.slurm.inventory import NodeInventory
from nodemanager.schedulers.slurm.join_script import joining
from nodemanager.schedulers.slurm.listing import Listing
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.probe import answering
from nodemanager.schedulers.slurm.queue import JobQueue
from nodemanager.schedulers.slurm.reservations import only_floating
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.schedulers.slurm.site import (
    SiteInfo,
    identity_of,
    is_older,
    read_config,
    read_site,
    why_too_old,
)
from nodemanager.schedulers.slurm.steering import JobSteering
from nodemanager.schedulers.slurm.templates import Templates, is_template
from nodemanager.schedulers.slurm.topology import Trees
from nodemanager.schedulers.slurm.values import warn_once
from nodemanager.schedulers.slurm.width import with_widths
from nodemanager.settings.schema import Settings

_SITE_LIFE_S = 30.0
"""How long templates, partitions and limits are cached. While jobs wait, the next figure applies."""
_SITE_LIFE_UNDER_DEMAND_S = 10.0
_RERUN_PAUSE_S = 3.0
"""The wait before a requeued job of several nodes may rerun: its surviving nodes refuse it at first."""
_FORGETS_POWER_STATE = (23, 11)
"""An older Slurm passes a deleted node's power state on to the next to join, which then runs no job."""


class _Look(NamedTuple):
    """One read of the nodes before a write."""

    nodes: Mapping[str, SlurmNode]
    held: Mapping[str, tuple[str, ...]]
    """The nodes that each job holds."""
    reports: Mapping[str, NodeReport]


class Slurm:
    """Reads Slurm's nodes and jobs, changes our dynamic nodes, and maintains the templates."""

    def __init__(self, settings: Settings, permit: Callable[[], None] = lambda: None) -> None:
        own = settings.scheduler if isinstance(settings.scheduler, SlurmSettings) else SlurmSettings()
        self._settings = settings
        self._commands = Commands(own.timeout, permit)
        self._live = NodeInventory(self._commands, settings.cluster)
        self._all = NodeInventory(self._commands, settings.cluster, future=True)
        self._live.twin, self._all.twin = self._all, self._live
        self._templates = Templates(self._commands, settings.cluster)
        self._listing = Listing()
        self._arrays = Arrays(self._commands)
        self._queue = JobQueue(settings.cluster)
        self._steering = JobSteering(self._commands, settings.cluster)
        self._latest: Snapshot | None = None
        self._last_look: _Look | None = None
        self._no_launch_partitions = frozenset(own.no_launch_partitions)
        self._trees = Trees(self._commands, settings.cluster)
        self._offers: Sequence[Offer] | None = None
        self._partitions: Mapping[OfferKey, frozenset[str]] = {}
        """The partitions that each offer's templates are in."""
        self._site = SiteInfo()
        self._site_read_mono = -math.inf
        self._site_limit_keys: set[tuple[str, ...]] = set()
        """The limit keys (see `JobQueue.limit_keys`) of the jobs that waited when the site was read."""
        self._resumed: set[str] = set()
        """The templates that someone has resumed, so that they are no longer FUTURE nodes."""
        self._requeued_due_mono: dict[str, float] = {}
        """For each job that we requeued by setting its node down, when to skip its requeue delay."""
        self._kept_off_spot: set[str] = set()
        """The non-preemptible waiting jobs that are known to exclude every spot node."""
        self._slurmd_port = 6818
        self._identity = self._version = ""

    def verify(self) -> None:
        try:
            versions = [self._commands.run(name, "--version") for name in ("scontrol", "squeue", "sinfo")]
        except MissingCommand as error:
            raise NodeManagerError(str(error)) from None
        except SchedulerError:
            return  # Without a slurm.conf, even --version asks the controller for one.
        for version in versions:
            if reason := why_too_old(version):
                raise NodeManagerError(reason)

    def identify(self) -> str:
        return identity_of(read_config(self._commands))

    def read(self) -> Snapshot:
        try:
            self._latest = self._read()
            return self._latest
        except SchedulerError:
            self._site_read_mono = -math.inf  # A controller that comes back may have changed.
            raise

    def read_nodes(self) -> Mapping[str, NodeReport]:
        self._last_look = self._look()
        return self._last_look.reports

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None:
        if not changes:
            return
        look, self._last_look = self._last_look, None  # After a write it is out of date.
        refused, failed = self._try(changes, look if look and look.reports is seen else self._look())
        if failed:
            # An update stops at a name that has just gone, so the rest are tried after a fresh read.
            refused, failed = self._try(changes, self._look())
        self._skip_requeue_delays()
        if self._queue.has_bad_constraints() and _undrains(changes):
            jobs.release_bad_constraints(self._commands)
        if faults := failed + refused:
            raise SchedulerError("; ".join(faults[:3]))

    def advertise(self, offers: Sequence[Offer]) -> None:
        self._offers, self._site_read_mono = list(offers), -math.inf
        config = read_config(self._commands)
        if reason := why_too_old(config["SLURM_VERSION"]):
            raise SchedulerError(reason)
        nodes, max_node_count = self._all.read(), config.number("MaxNodeCount")
        self._offers = with_widths(offers, self._settings, nodes, max_node_count)
        try:
            self._templates.reconcile(self._offers, nodes, max_node_count)
        finally:
            with contextlib.suppress(SchedulerError):
                if self._trees.refresh(config):
                    self._trees.add(self._all.read())
            with contextlib.suppress(SchedulerError):
                jobs.release_bad_constraints(self._commands)

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        jobs.annotate(self._commands, {job: note.text for job, note in notes.items()})

    def steer(self, jobs: Mapping[str, Steering]) -> None:
        latest = self._latest or self.read()
        self._steering.update(jobs, latest.steered, {job.id for job in latest.waiting})

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        parts = {node.name: node.address.partition(" ") for node in nodes if node.address}
        return answering(
            {name: (host, int(port or self._slurmd_port)) for name, (host, _, port) in parts.items()}
        )

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        return joining(self._settings, offer, boot)

    def recall(self, facts: Mapping[str, Any]) -> None:
        """Do nothing: with Slurm it is the core that learns about sizes."""

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        """Do nothing: slurmd always registers under its VM's name."""

    def diagnose(self, offers: Sequence[Offer]) -> list[Finding]:
        return list(doctor.diagnose(self._commands, self._settings, offers))

    def run_test_job(self, node: str, timeout: float) -> Finding:
        return trial.run_test_job(self._commands, self._live, node, timeout)

    def check_job_needs(self, nodes: Sequence[str], needs: JobNeeds, timeout_s: float) -> list[Finding]:
        return job_needs.check(self._commands, self._live, nodes, needs, timeout_s)

    def _skip_requeue_delays(self) -> None:
        """Skip the requeue delay of the jobs whose node we set down.

        Later reads finish this work, so that no call has to wait for it.
        """
        now_mono = time.monotonic()
        due = {job for job, due_mono in self._requeued_due_mono.items() if due_mono <= now_mono}
        try:
            done = due - jobs.skip_requeue_delay(self._commands, due)
        except SchedulerError as error:
            warn_once(f"Some requeued jobs may have to wait out Slurm's requeue delay: {error}")
            return
        self._requeued_due_mono = {
            job: due_mono for job, due_mono in self._requeued_due_mono.items() if job not in done
        }

    def _read(self) -> Snapshot:
        self._skip_requeue_delays()
        nodes = self._live.read()
        self._listing = rows.read_queue(self._commands, self._listing)
        self._queue.load(self._arrays.unmerged(self._listing, time.monotonic()))
        self._refresh_site({name for name in nodes if is_template(name)})
        now_mono = time.monotonic()
        self._queue.learn(rows.read_details(self._commands, self._queue.wanted(now_mono)), now_mono)
        waiting, running, ended, headroom, steered, held = self._queue.jobs(self._site, time.time())
        self._steering.confirm(steered)
        reports = _reports(nodes, (job.nodes for job in running))
        for name in only_floating(self._site.reservations, time.time()) & reports.keys():
            reports[name] = reports[name]._replace(condition=nodes[name].condition_if_not_reserved)
        for name in self._queue.completing_nodes():
            if name in reports and not reports[name].down:  # Setting a node down ends the wait for its jobs.
                reports[name] = reports[name]._replace(completing=True)
        for name in self._queue.nodes_of_no_launch_jobs() & reports.keys():
            reports[name] = reports[name]._replace(runs_only_no_launch_jobs=True)
        if occupants := self._queue.occupants():
            reports = sharing.with_occupants(reports, occupants, self._queue.waiting_users())
        self._keep_new_jobs_off_spot(waiting, reports)
        return Snapshot(
            _reusing(self._latest.nodes, reports) if self._latest else reports,
            waiting,
            running,
            ended,
            headroom,
            self._partitions,
            scheduler=self._identity,
            steered=steered,
            quotas_held=held,
        )

    def _buys_spot(self) -> bool:
        """Return whether any offer is spot. Always False in a dry run, which advertises nothing."""
        return any(offer.key.spot for offer in self._offers or ())

    def _keep_new_jobs_off_spot(self, waiting: Sequence[Job], nodes: Mapping[str, NodeReport]) -> None:
        """Keep newly submitted jobs that cannot be requeued off the spot nodes."""
        if not self._buys_spot() or not spot.spot_nodes(nodes):
            return
        non_preemptible = {job.id for job in waiting if job.shape[0].non_preemptible}
        if not non_preemptible <= self._kept_off_spot:
            try:
                spot.exclude_spot_nodes(self._commands, self._settings.cluster, nodes)
            except SchedulerError as error:
                warn_once(f"Some jobs that cannot be requeued may start on spot nodes: {error}")
                return  # They are not recorded, so the next read tries again.
        self._kept_off_spot = non_preemptible

    def _refresh_site(self, resumed: set[str]) -> None:
        """Read the templates, partitions and limits again if the cached ones are too old.

        They are also read at once when a template has been resumed, or a job may come under new limits.
        """
        limit_keys = self._queue.limit_keys(only_new=True)
        life_s = _SITE_LIFE_UNDER_DEMAND_S if self._queue.has_waiting else _SITE_LIFE_S
        current = time.monotonic() - self._site_read_mono < life_s
        if current and limit_keys <= self._site_limit_keys and resumed == self._resumed:
            return
        config = read_config(self._commands)
        nodes = self._all.read()
        limit_keys = self._queue.limit_keys(only_new=False)
        site = read_site(self._commands, config, nodes.values(), {user for user, *_ in limit_keys})
        self._site = replace(site, no_launch_partitions=self._no_launch_partitions)
        self._slurmd_port = config.number("SlurmdPort")
        self._identity, self._version = identity_of(config), config["SLURM_VERSION"]
        if self._offers is None:
            self._partitions = self._templates.found(_offer_keys(self._settings), nodes)
        else:
            self._partitions = self._templates.intact(self._offers, nodes)
            self._delete_hidden(nodes)
            self._trees.refresh(config)
            self._trees.add(nodes)
        self._site_limit_keys = limit_keys
        self._site_read_mono, self._resumed = time.monotonic(), resumed

    def _delete_hidden(self, nodes: Mapping[str, SlurmNode]) -> None:
        """Delete our nodes that someone has set to FUTURE. No poll lists them, so nothing else would."""
        hidden = {name for name, node in nodes.items() if node.future and node.report.ours}
        if hidden := {name for name in hidden if not is_template(name)}:
            hidden.difference_update(*jobs.nodes_held(self._commands).values())
            for name_list in name_lists(sorted(hidden)):
                with contextlib.suppress(SchedulerError):  # It is tried again when the site is next read.
                    self._commands.run("scontrol", "delete", f"NodeName={name_list}")

    def _look(self) -> _Look:
        nodes = self._live.read()
        held = jobs.nodes_held(self._commands)
        return _Look(nodes, held, _reports(nodes, held.values()))

    def _try(self, changes: Sequence[Change], look: _Look) -> tuple[list[str], list[str]]:
        """Carry out the changes once, and return the messages for those refused and those failed.

        Slurm has no conditional write, so they are judged by a look at the nodes that was taken just before.
        """
        nodes, held, reports = look
        dynamic = {name: node for name, node in reports.items() if node.dynamic}
        downed = {change.node for change in changes if isinstance(change, SetDown)} & dynamic.keys()
        for job, names in held.items():
            if not downed.isdisjoint(names):
                pause_s = _RERUN_PAUSE_S if len(names) > 1 else 0.0
                self._requeued_due_mono[job] = time.monotonic() + pause_s
        failed = []
        leaving = {each.node for each in changes if isinstance(each, Remove)}
        if (leaving or _undrains(changes)) and self._buys_spot():
            try:
                staying = {
                    name: node for name, node in reports.items() if name not in leaving or not node.empty
                }
                spot.exclude_spot_nodes(self._commands, self._settings.cluster, staying)
            except SchedulerError as error:
                self._kept_off_spot = set()  # Makes the next read try again.
                failed.append(str(error))
        if _undrains(changes):
            self._trees.add(nodes)
            time.sleep(wait_before_undrain_s(dynamic.values(), time.time()))
        power_up = set()
        if is_older(self._version, _FORGETS_POWER_STATE):
            power_up = {name for name, node in nodes.items() if node.powered_down}
        for command in commands_for(changes, dynamic, power_up, self._live.extra):
            try:
                self._commands.run(*command)
            except SchedulerError as error:
                failed.append(str(error))
        return list(refusals(changes, reports)), failed


def _undrains(changes: Sequence[Change]) -> bool:
    return any(
        isinstance(change, SetDrainState) and change.drain_state is DrainState.OPEN for change in changes
    )


def _reports(nodes: Mapping[str, SlurmNode], held: Iterable[Iterable[str]]) -> dict[str, NodeReport]:
    """Return the reports of all nodes but templates. A node on which a job is suspended counts as busy."""
    reports = {name: node.report for name, node in nodes.items() if not (node.future or is_template(name))}
    for name in set(itertools.chain.from_iterable(held)):
        if name in reports and not reports[name].busy:
            reports[name] = reports[name]._replace(busy=True)
    return reports


def _reusing(before: Mapping[str, NodeReport], reports: Mapping[str, NodeReport]) -> Mapping[str, NodeReport]:
    """Return the reports with the earlier object for each that is unchanged, or `before` if all are."""
    if reports == before:
        return before
    return {name: before[name] if before.get(name) == new else new for name, new in reports.items()}


def _offer_keys(settings: Settings) -> Iterable[OfferKey]:
    for name, pool in settings.pools.items():
        yield from (OfferKey(name, size, spot) for size in pool.sizes for spot in (False, True))
