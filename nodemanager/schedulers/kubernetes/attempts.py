"""Limits the cost of pods with constraints that are not modelled: each new node must place one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodemanager.model.demand import Job
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.capacity import holds
from nodemanager.schedulers.kubernetes.inventory import ClusterListing
from nodemanager.schedulers.kubernetes.pods import Pod, Stage


@dataclass(slots=True)
class _Workload:
    """The waiting pods of one controller."""

    progress_mono: float
    """When one of the pods was last bound, or else when they were first seen."""
    waiting: list[str] = field(default_factory=list)
    """The pods' uids at the last review."""
    failed_on: str = ""
    """A new node that had capacity for the pods and took none of them, if there is one."""


class Attempts:
    """Tracks, for each controller of such pods, whether the nodes bought for them were of any use."""

    def __init__(self, retry_s: float) -> None:
        self._retry_s = retry_s
        """How long the scheduler may take to use a node that has become schedulable."""
        self._schedulable_since_mono: dict[str, float] = {}
        self._workloads: dict[str, _Workload] = {}

    def review(
        self, listing: ClusterListing, unmodelled: Mapping[str, Sequence[tuple[Pod, Job]]]
    ) -> dict[str, Job]:
        """Return, by pod uid, the jobs to plan with in place of the `unmodelled` ones.

        Each job excludes the nodes that the scheduler has passed over. If its controller's pods did not start
        on a new node, the job is marked not ready instead.
        """
        self._schedulable_since_mono = {
            name: self._schedulable_since_mono.get(name, listing.read_mono)
            for name, report in listing.reports.items()
            if report.drain_state is DrainState.OPEN or name in self._schedulable_since_mono
        }
        self._workloads = {
            owner: self._workloads.get(owner) or _Workload(listing.read_mono) for owner in unmodelled
        }
        tried = frozenset(
            name
            for name, since_mono in self._schedulable_since_mono.items()
            if listing.read_mono - since_mono >= self._retry_s
        )
        jobs = {}
        for owner, members in unmodelled.items():
            workload = self._workloads[owner]
            if any(
                uid in listing.pods and listing.pods[uid].stage is Stage.BOUND for uid in workload.waiting
            ):
                workload.progress_mono, workload.failed_on = listing.read_mono, ""
            workload.waiting = [pod.uid for pod, _ in members]
            new = (
                listing.reports[name]
                for name in sorted(tried)
                if self._schedulable_since_mono[name] > workload.progress_mono
            )
            fitting = (report.name for report in new if report.ours and _has_capacity(report, members[0][1]))
            workload.failed_on = workload.failed_on or next(fitting, "")
            for pod, job in members:
                if workload.failed_on:
                    reason = (
                        f"it did not start on the new node {workload.failed_on}, so no other is bought for it"
                    )
                    jobs[pod.uid] = job._replace(not_ready=reason)
                else:
                    jobs[pod.uid] = job._replace(shape=(job.shape[0]._replace(excluded=tried),))
        return jobs


def _has_capacity(report: NodeReport, job: Job) -> bool:
    component = job.shape[0]
    return holds(report.free, component.per_node) and not (component.rule and component.rule(report.machine))
