"""The interface of a scheduler's adapter."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from nodemanager.model.findings import Finding
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Scheduler


class JobNeeds(NamedTuple):
    """What a site's jobs count on finding on every node. `doctor` chooses what is left out."""

    user: str | None = None
    folder: Path | None = None
    """A folder that the nodes share with this host."""


class Adapter(Scheduler, Protocol):
    """The Scheduler port that the daemon uses, plus what start-up and `doctor` need."""

    def verify(self) -> None:
        """Raise NodeManagerError if this scheduler can never be served. A passing outage is no error."""

    def identify(self) -> str:
        """Return the scheduler's identity, as a snapshot would. Raises SchedulerError."""

    def diagnose(self, offers: Sequence[Offer]) -> list[Finding]:
        """Check for anything that would keep these offers' nodes from running jobs.

        Changes nothing, and reports failures as findings.
        """

    def run_test_job(self, node: str, timeout_s: float) -> Finding:
        """Run a trivial job on this undrained node, and wait for it. Leaves no job behind."""

    def check_job_needs(self, nodes: Sequence[str], needs: JobNeeds, timeout_s: float) -> list[Finding]:
        """Check, with one job on all these undrained nodes, their names, the user and the folder."""
