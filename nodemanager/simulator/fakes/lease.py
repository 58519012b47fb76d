"""The lease in the modelled scheduler."""

from nodemanager.model.errors import SchedulerError
from nodemanager.model.lease import LeaseRecord
from nodemanager.simulator.fakes.slurm.controller import Controller


class ModelLease:
    """One daemon's LeaseStore. As in Slurm the last write wins, unless it is `atomic`, as in Kubernetes."""

    def __init__(self, scheduler: Controller, atomic: bool = False) -> None:
        self.atomic = atomic
        self.reachable = True
        """Whether this daemon's calls about the lease get through."""
        self._scheduler = scheduler
        self._found: LeaseRecord | None = None

    def read(self) -> LeaseRecord | None:
        self._require_answer()
        self._found = self._scheduler.lease
        return self._found

    def write(self, record: LeaseRecord) -> None:
        self._require_answer()
        if self.atomic and self._scheduler.lease is not self._found:
            raise SchedulerError("the lease has changed since it was read")
        self._scheduler.lease = record

    def remove(self) -> None:
        self._require_answer()
        self._scheduler.lease = None

    def _require_answer(self) -> None:
        if not (self._scheduler.up and self.reachable):
            raise SchedulerError("the controller does not answer")
