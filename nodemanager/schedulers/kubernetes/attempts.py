"""Bounds what pods can cost whose constraints are not modelled: each purchase must place one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodemanager.model.demand import Job
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.census import Look
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.room import holds


@dataclass(slots=True)
class _Family:
    """The waiting pods of one controller."""

    progress_at: float
    waiting: list[str] = field(default_factory=list)
    failed_on: str = ""


class Attempts:
    def __init__(self, patience: float) -> None:
        """`patience` is how long the scheduler may take to use a node that has opened."""
        self._patience = patience
        self._opened_at: dict[str, float] = {}
        self._families: dict[str, _Family] = {}

    def review(self, look: Look, doubtful: Mapping[str, Sequence[tuple[Pod, Job]]]) -> dict[str, Job]:
        """By pod uid, each job kept off the nodes that the scheduler has passed over, or given up."""
        self._opened_at = {
            name: self._opened_at.get(name, look.at)
            for name, report in look.reports.items()
            if report.drain_state is DrainState.OPEN or name in self._opened_at
        }
        self._families = {owner: self._families.get(owner) or _Family(look.at) for owner in doubtful}
        tried = frozenset(name for name, at in self._opened_at.items() if look.at - at >= self._patience)
        jobs = {}
        for owner, members in doubtful.items():
            family = self._families[owner]
            if any(uid in look.pods and look.pods[uid].stage is Stage.BOUND for uid in family.waiting):
                family.progress_at, family.failed_on = look.at, ""
            family.waiting = [pod.uid for pod, _ in members]
            new = (look.reports[name] for name in sorted(tried) if self._opened_at[name] > family.progress_at)
            roomy = (report.name for report in new if report.ours and _has_room(report, members[0][1]))
            family.failed_on = family.failed_on or next(roomy, "")
            for pod, job in members:
                if family.failed_on:
                    reason = (
                        f"it did not start on the new node {family.failed_on}, so no other is bought for it"
                    )
                    jobs[pod.uid] = job._replace(not_ready=reason)
                else:
                    jobs[pod.uid] = job._replace(shape=(job.shape[0]._replace(excluded=tried),))
        return jobs


def _has_room(report: NodeReport, job: Job) -> bool:
    component = job.shape[0]
    return holds(report.free, component.per_node) and not (component.rule and component.rule(report.machine))
