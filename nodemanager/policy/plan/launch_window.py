"""Holds a launch back for a moment while jobs are flowing. A job on a quiet cluster is never held.

Where jobs are ending, one may free its room well before a VM could boot. Where like jobs are arriving, a few
more may fill a size that is better value.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nodemanager.model.demand import EndedJob, JobComponent, Shape
from nodemanager.model.wishlist import (
    Availability,
    JobResult,
    JobVerdict,
    Launch,
    NodeCapacity,
    Verdict,
    Wishlist,
)
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.packing import BULK_MARGIN

_HELD = JobVerdict(
    Verdict.BLOCKED,
    "jobs like it are coming or going, so its VM waits for policy.launch_window",
    setting="policy.launch_window",
)


@dataclass
class Flow:
    """What the plan's own launches are judged by. They keep their place under every limit while they wait."""

    market: OfferIndex
    wishlist: Wishlist
    ours: Collection[NodeCapacity]
    ended: Sequence[EndedJob]
    unix_time: float
    boot_time: float

    def pace(self) -> Wishlist:
        wishlist = self.wishlist
        waits = [(launch, self._wait(launch)) for launch in wishlist.launches]
        held = {job.id for launch, wait in waits if wait for load in launch.loads for job, _ in load}
        if not held:
            return wishlist
        return replace(
            wishlist,
            launches=[launch for launch, wait in waits if not wait],
            results=[_held(result) if result.job.id in held else result for result in wishlist.results],
            review_in=min(wishlist.review_in, *(wait for _, wait in waits if wait)),
        )

    def _wait(self, launch: Launch) -> float:
        """The VMs of a size go together, once the oldest of their jobs has waited out the window."""
        window = self.market.settings.pools[launch.offer.key.pool].policy.launch_window
        jobs = [job for load in launch.loads for job, _ in load]
        if not all(launch.loads) or any(len(job.shape) > 1 or job.shape[0].min_nodes > 1 for job in jobs):
            return 0.0
        oldest = min(jobs, key=lambda job: job.submitted_at)
        left, component = oldest.submitted_at + window - self.unix_time, oldest.shape[0]
        if not 1e-3 < left <= window + 1e-3:
            return 0.0
        arriving = oldest.shape in self._awaiting_boots and self._cheaper_in_bulk(component)
        return left if arriving or self._turning_over(component) else 0.0

    @cached_property
    def _awaiting_boots(self) -> set[Shape]:
        results = self.wishlist.results
        return {job.shape for job, _, verdict in results if verdict.kind is Verdict.BOOTING and verdict.nodes}

    def _cheaper_in_bulk(self, component: JobComponent) -> bool:
        offers = self.market.fitting(component)
        return bool(offers) and self.market.share(component, offers[0]) > BULK_MARGIN * self.market.worth(
            component
        )

    def _turning_over(self, component: JobComponent) -> bool:
        """A job has ended, within a boot time, on a node that could run this one."""
        names = {
            name for job in self.ended if job.ended_at > self.unix_time - self.boot_time for name in job.nodes
        }
        machines = {b.machine for b in self.ours if b.name in names and b.availability is Availability.READY}
        return any(not fit.misfit(component, machine) for machine in machines)


def _held(result: JobResult) -> JobResult:
    """Other tasks of the same array may have room on a node."""
    is_new = result.verdict.kind is Verdict.BOOTING and not result.verdict.nodes
    return result._replace(verdict=_HELD) if is_new else result
