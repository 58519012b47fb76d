"""The two questions that a projection answers: when a job's tasks start, and when a node goes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from nodemanager.core.view import View
from nodemanager.model.caps import Cap
from nodemanager.model.wishlist import Claim, JobVerdict, Verdict
from nodemanager.projection.timeline import Timeline

MustStop = Callable[[], bool]
"""Says that a projection has had its share of the CPU."""


@dataclass(slots=True, kw_only=True)
class Ending:
    """How a projection ended, which tells why it found no time."""

    reached: float = 0.0
    """The Unix time up to which it was played."""
    was_cut_short: bool = False
    has_endless_jobs: bool = False
    jobs_ended: bool = False
    used_ended_jobs: bool = False

    def note(self, timeline: Timeline) -> None:
        self.reached, self.was_cut_short = timeline.now, timeline.was_cut_short
        self.has_endless_jobs, self.jobs_ended = timeline.has_endless_jobs, timeline.jobs_ended
        self.used_ended_jobs = timeline.durations.used_ended_jobs


@dataclass(slots=True)
class Starts(Ending):
    """When the waiting tasks of one job start."""

    times: list[float] = field(default_factory=list)
    """The Unix time for each task that starts, in the order of the queue."""
    doubt: str = ""
    """Why the next task's time cannot be told, although it gets a node."""
    caps: dict[str, Cap] = field(default_factory=dict)
    """The caps that block the job at any time, by their reasons."""
    last_refusal: JobVerdict | None = None
    kept_node: str = ""
    """A node of ours that counts against the limits until a person or the cloud acts, if there is one."""


@dataclass(slots=True)
class Departure(Ending):
    """When a node is drained and empty, so that its VM is terminated."""

    at: float | None = None
    last_claim: Claim | None = None
    """What keeps the node at the end, if it stays."""
    gets_more_jobs: bool = False


def starts(view: View, job_id: str, tasks: int, must_stop: MustStop, *, by_time_limits: bool) -> Starts:
    """Play until so many of the job's tasks have started."""
    timeline, found = Timeline(view, frozenset([job_id]), by_time_limits=by_time_limits), Starts()
    for step in timeline.steps(must_stop):
        for job, copies, verdict in step.started:
            if job.id == job_id and not found.doubt:
                found.doubt = max(timeline.nodes[name].doubt for name in verdict.nodes)
                found.times += [] if found.doubt else [step.at] * copies
        if found.doubt or len(found.times) >= tasks:
            break
        for job, _, verdict in step.wishlist.results:
            if job.id == job_id and verdict.kind not in (Verdict.STARTING, Verdict.BOOTING):
                found.last_refusal = verdict
                found.caps.update((cap.reason, cap) for cap in verdict.caps)
    found.note(timeline)
    ours = (node for node in timeline.nodes.values() if node.base.place.pool)
    found.kept_node = next((node.base.name for node in ours if node.kept_until == math.inf), "")
    return found


def departure(view: View, name: str, must_stop: MustStop, *, by_time_limits: bool) -> Departure:
    timeline, found = Timeline(view, frozenset(), by_time_limits=by_time_limits), Departure()
    if node := timeline.nodes.get(name):
        for step in timeline.steps(must_stop):
            found.at, found.last_claim = node.left_at, step.wishlist.claimed.get(name)
            found.gets_more_jobs = found.gets_more_jobs or bool(node.taken)
            if found.at is not None:
                break
        found.note(timeline)
        found.has_endless_jobs = bool(node.jobs)
    return found
