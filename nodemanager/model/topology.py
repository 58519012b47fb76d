"""Jobs whose place depends on where other jobs are, as with Kubernetes's topology spread and pod affinity.

Only the scheduler's adapter knows the rules. It gives the planner these two objects, which do no I/O.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from nodemanager.model.demand import Job
from nodemanager.model.machines import Machine


class Choices(NamedTuple):
    """Where one job may go, given the jobs that have been placed so far."""

    accepts: Callable[[str, Machine], bool]
    """Whether it may go to the node of this name and machine."""
    is_full: Callable[[str, Machine], bool]
    """Whether that node has as many of the job's like as any one node may have."""
    on_new_vm: Job
    """The job as a new VM must suit it: kept to the allowed domains, with room for the jobs that must share
    its node. Its `copies` is the number of like jobs that one VM can expect."""


class Domains(Protocol):
    """The jobs in each topology domain, such as a zone or a node, while one plan is being made."""

    queue: Sequence[Job]
    """The waiting jobs, each after the one that it must be placed near."""

    def is_constrained(self, job: Job) -> bool:
        """Return whether `choices` has anything to say about the job."""

    def likeness(self, job: Job) -> Hashable:
        """Return what jobs have in common if they have the same choices."""

    def choices(self, job: Job, could_buy: Sequence[Machine] = ()) -> Choices:
        """Return what the scheduler would accept, if the machines in `could_buy` were empty nodes too."""

    def add_node(self, name: str, machine: Machine) -> None: ...

    def add_job(self, job: Job, name: str, machine: Machine) -> None: ...


class Topology(Protocol):
    """Where the running jobs are, as of one read of the scheduler."""

    def domains(self, waiting: Iterable[Job], booting: Mapping[str, Machine]) -> Domains | None:
        """Begin a plan, or return None if no waiting job is constrained.

        A running job that is among `waiting` counts as evicted.
        """
