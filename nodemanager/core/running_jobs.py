"""Follows jobs from start to end, to learn their run times and to count the work that reclaims destroy."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from nodemanager.core.entries import Outlook
from nodemanager.core.failures import has_other_reason
from nodemanager.core.state import ClusterState
from nodemanager.model.capacity import Availability
from nodemanager.model.demand import EndedJob, RunningJob, cost_shares, id_of
from nodemanager.model.differences import differences
from nodemanager.model.fleet import Node
from nodemanager.model.records import Fact
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.plan.forecast import Forecast
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.run_times import Reclaimed

RECLAIMED_JOBS = "reclaimed jobs"
"""The key of the journal's fact."""
MOST_RECLAIMED_JOBS = 2000
_MOST_CLEANING_UP = 10_000
_RATES_LIFE_S = 60.0


@dataclass(frozen=True, slots=True)
class _Staying:
    """The nodes that are paid for whatever runs on them. A plan asks about few, so none is listed."""

    state: ClusterState

    def __contains__(self, name: object) -> bool:
        entry = self.state.nodes.get(str(name))
        if entry is None or entry.capacity is None:
            return False
        # An earlier daemon bought such a booting VM for some of the waiting jobs, and we do not know which.
        is_inherited = entry.capacity.availability is Availability.BOOTING and not entry.node.rank
        claim = self.state.wishlist.claimed.get(entry.node.name)
        return is_inherited or (claim is not None and claim.job_id is None)


def recover(state: ClusterState) -> None:
    stored = state.recovered_facts.get(RECLAIMED_JOBS, [])
    state.reclaimed_jobs = {job_id: Reclaimed(times, longest_s) for job_id, times, longest_s in stored}


def follow(state: ClusterState, before: Snapshot) -> None:
    """Take in the jobs that have started or stopped between two reads."""
    snapshot = state.snapshot
    ended: dict[str, EndedJob] = {}
    # The first read lists jobs that the last daemon may have learned from already.
    if snapshot.ended is not before.ended and before.scheduler:
        known = set(before.ended)
        new = (job for job in snapshot.ended if job not in known)
        ended = {job.id: job for job in new if state.cleaning_up.pop(job.id, None) != job.started_at}
    lost = []
    for job in _update_running(state) if snapshot.running is not before.running else ():
        if job.id in ended:
            continue
        if any(map(_is_reclaimed, filter(None, map(state.node, job.nodes)))):
            lost.append(job)
        else:
            # It is cleaning up, was cancelled or met its time limit. Each tells how long it kept its nodes.
            state.cleaning_up[job.id] = job.started_at
            if len(state.cleaning_up) > _MOST_CLEANING_UP:
                del state.cleaning_up[next(iter(state.cleaning_up))]
            ended_at = min(state.now.unix, job.started_at + (job.time_limit or state.now.unix))
            ended[job.id] = EndedJob(
                job.id, job.nodes, job.user, True, job.started_at, ended_at, job.time_limit, job.shape_key
            )
    if ended and (facts := state.run_times.learn(sorted(ended.values(), key=attrgetter("ended_at")))):
        state.store(*facts)
    if lost or not state.reclaimed_jobs.keys().isdisjoint(ended):
        _note_reclaimed_jobs(state, lost, ended)
        _note_lost_time(state, lost)


def forecast(state: ClusterState) -> Forecast:
    """Return what the next plan is to expect."""
    if state.settings.buys_spot and state.now.mono >= state.rates_due_at_mono:
        live = (node.record for node in state.all_nodes())
        state.rates = state.reclaim_history.rates(live, state.offers.by_key, state.now.unix)
        state.rates_due_at_mono = state.now.mono + _RATES_LIFE_S
    return Forecast(
        state.now.unix, state.run_times, state.rates, state.reclaimed_jobs, state.jobs_on, _Staying(state)
    )


def note_outlooks(state: ClusterState, wishlist: Wishlist, inputs: PlanInput) -> None:
    """Keep, for `explain`, what was expected of each job when it came, and again when it first got nodes."""
    outlooks, expected, waiting = state.outlooks, inputs.forecast, inputs.waiting
    for job, _, verdict in wishlist.examined:
        known = outlooks.get(job.id)
        if (known is None or not known.had_nodes) and verdict.kind.has_nodes:
            outlooks[job.id] = Outlook(job, expected.run_time(job), expected.rates, True)
    for _, come in differences(state.planned_queue, waiting, id_of):
        for job in waiting[come]:
            if job.id not in outlooks:
                outlooks[job.id] = Outlook(job, expected.run_time(job), expected.rates, False)
    state.planned_queue = waiting
    if len(outlooks) > 2 * (len(waiting) + len(state.running)):
        present = set(map(id_of, waiting))
        present.update(state.running, (job_id.partition("_")[0] for job_id in state.running))
        state.outlooks = {job_id: each for job_id, each in outlooks.items() if job_id in present}


def _update_running(state: ClusterState) -> list[RunningJob]:
    """Bring the indexes of the running jobs up to date, and return the runs that are over."""
    before, state.running = state.running, {job.id: job for job in state.snapshot.running}
    changed = [job for job in state.snapshot.running if before.get(job.id) is not job]
    changed = [job for job in changed if before.get(job.id) != job]
    stopped = [before[job_id] for job_id in sorted(before.keys() - state.running.keys())]
    replaced = [before[job.id] for job in changed if job.id in before]
    for job in (*stopped, *replaced):
        state.run_times.stopped(job)
        for name in job.nodes:
            del state.jobs_on[name][job.id]
            if not state.jobs_on[name]:
                del state.jobs_on[name]
    for job in sorted(changed, key=attrgetter("started_at")):
        state.run_times.started(job)
        for name in job.nodes:
            state.jobs_on.setdefault(name, {})[job.id] = job
    state.jobs_of_user.update(job.user for job in changed)
    state.jobs_of_user -= Counter(job.user for job in (*stopped, *replaced))
    return stopped + [job for job in replaced if job.started_at != state.running[job.id].started_at]


def _is_reclaimed(node: Node) -> bool:
    """The scheduler may requeue a job before we have concluded that its VM is gone."""
    return node.record.reclaimed or (node.record.spot and node.missing and not has_other_reason(node))


def _note_reclaimed_jobs(state: ClusterState, lost: list[RunningJob], ended: Iterable[str]) -> None:
    reclaimed = state.reclaimed_jobs
    for job_id in ended:
        reclaimed.pop(job_id, None)
    for job in lost:
        ran_s = max(state.now.unix - job.started_at, 0.0)
        times, longest_s = reclaimed.pop(job.id, Reclaimed())
        reclaimed[job.id] = Reclaimed(times + 1, max(longest_s, ran_s))
        if outlook := state.outlooks.get(job.id):
            run_time = state.run_times.estimate(job, reclaimed[job.id], state.now.unix)
            state.outlooks[job.id] = outlook._replace(run_time=run_time, had_nodes=False)
    for job_id in list(reclaimed)[:-MOST_RECLAIMED_JOBS]:
        del reclaimed[job_id]
    state.store(Fact(RECLAIMED_JOBS, [[job_id, *each] for job_id, each in reclaimed.items()] or None))
    state.invalidate_plan()


def _note_lost_time(state: ClusterState, lost: list[RunningJob]) -> None:
    """Add the lost runs to the records of their nodes. Jobs share a node as they do in `cost`."""
    lost_on = defaultdict(list)
    for job in lost:
        for name in job.nodes:
            lost_on[name].append(job)
    for name, jobs in lost_on.items():
        if node := state.node(name):
            shares = cost_shares([*jobs, *state.jobs_on.get(name, {}).values()], node.resources)
            ran_s = (max(state.now.unix - job.started_at, 0.0) for job in jobs)
            lost_s = sum(share * seconds for share, seconds in zip(shares, ran_s, strict=False))
            state.put_node(node._replace(record=node.record._replace(lost_s=node.record.lost_s + lost_s)))
