"""Moving running jobs off a node, on a scheduler that can evict them: what can move, and what is planned."""

from collections.abc import Mapping
from typing import NamedTuple

from nodemanager.model.demand import Job

JobsByNode = Mapping[str, tuple[Job, ...]]


class MovableJobs(NamedTuple):
    """What evicting one node's jobs would mean."""

    jobs: tuple[Job, ...] = ()
    """The jobs that would start again elsewhere, as they would then wait in the queue."""
    why_not_emptied: str = ""
    """Why one of the node's jobs would stay on it in a consolidation, as a clause. Empty if none would."""
    why_not_now: str = ""
    """Why one of `jobs` may not be evicted at present, as a clause. Empty if all may."""


class MoveRequest(NamedTuple):
    """The nodes for whose jobs a plan is to find room elsewhere."""

    replacing: JobsByNode
    """The nodes that must go, whatever the room for their jobs costs."""
    consolidating: JobsByNode
    """The nodes that are being consolidated. They go only while that saves money."""
    candidates: JobsByNode
    """The nodes among which to look for the next consolidation."""
    most_nodes: int
    """The most nodes that may be emptied at one time."""
    due_to_go: frozenset[str]
    """The nodes to which no job should be moved, because they are to be replaced too."""
    shrunk: frozenset[str]
    """The nodes that have lost jobs lately. A new consolidation does not count on their free resources."""


class Consolidation(NamedTuple):
    """Nodes that are worth removing together."""

    nodes: tuple[str, ...]
    reason: str
    """What is saved, as a clause about any one of the nodes."""
