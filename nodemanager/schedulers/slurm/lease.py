"""Keeps the lease in Slurm, as JSON in the Comment of a FUTURE node named `CLUSTER_lease`.

Such a node runs nothing, is hidden from `sinfo`, and keeps its Comment across a reconfigure and a restart.
"""

import json
import re
from contextlib import suppress

from nodemanager.model.errors import SchedulerError
from nodemanager.model.lease import Handover, LeaseRecord, number
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.settings.schema import Settings

_COMMENT = re.compile(r' Comment=(\{"holder":\S*)')
_FUTURE = re.compile(r" State=\S*\bFUTURE\b")


def lease_node(cluster: str) -> str:
    return f"{cluster}_lease"


class SlurmLease:
    """The LeaseStore for Slurm, which has no conditional write."""

    atomic = False

    def __init__(self, settings: Settings) -> None:
        own = settings.scheduler if isinstance(settings.scheduler, SlurmSettings) else SlurmSettings()
        self._commands = Commands(min(own.timeout, max(own.lease_duration / 3, 5)))
        self._node = lease_node(settings.cluster)
        self._listing = ""
        """The node as last read. It is empty if there is none."""

    def read(self) -> LeaseRecord | None:
        argv = ("scontrol", "-a", "-F", "-o", "show", "node", self._node)
        output = self._commands.attempt(argv)
        listing = output.out.decode(errors="replace")
        if listing.startswith((f"Node {self._node} not found", "No nodes in the system")):
            self._listing = ""
            return None
        if output.status or not listing.startswith(f"NodeName={self._node} ") or not listing.endswith("\n"):
            said = (output.err.strip() or "its answer was cut short").splitlines()[-1]
            raise SchedulerError(f"scontrol show node failed: {said[:300]}")
        self._listing = listing
        comment = _COMMENT.search(listing)
        return _decode(comment[1]) if comment else None

    def write(self, record: LeaseRecord) -> None:
        name = f"NodeName={self._node}"
        if not self._listing:
            self._create(record)
            return
        if not _FUTURE.search(self._listing):  # Someone has resumed it, perhaps with all the others.
            with suppress(SchedulerError):
                self._commands.run("scontrol", "update", name, "State=FUTURE")
        self._commands.run("scontrol", "update", name, f"Comment={_encode(record)}")

    def remove(self) -> None:
        self.read()
        if self._listing:
            self._commands.run("scontrol", "delete", f"NodeName={self._node}")

    def _create(self, record: LeaseRecord) -> None:
        name = f"NodeName={self._node}"
        try:
            self._commands.run("scontrol", "create", name, "CPUs=1", "State=FUTURE")
            self._commands.run("scontrol", "update", name, f"Comment={_encode(record)}")
        except SchedulerError as error:
            # Beyond MaxNodeCount, some versions create nothing and report success.
            cure = "it needs a place within MaxNodeCount, and a user who may create nodes"
            raise SchedulerError(f"cannot create node {self._node} ({cure}): {error}") from None


def _encode(record: LeaseRecord) -> str:
    """Return the record as JSON without a space, so that no part of it can pass for another field."""
    value = {"holder": record.holder, "renewed_at": record.renewed_at, "duration": record.duration_s}
    handover = {"handover": record.handover.to_json()} if record.handover else {}
    return json.dumps(value | handover, separators=(",", ":")).replace(" ", "\\u0020")


def _decode(text: str) -> LeaseRecord | None:
    try:
        value = json.loads(text)
        times = number(value["renewed_at"]), number(value["duration"])
        return LeaseRecord(str(value["holder"]), *times, Handover.from_json(value.get("handover")))
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
