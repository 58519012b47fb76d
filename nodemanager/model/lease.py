"""The lease in the scheduler, which gives one of several daemons the right to act."""

from typing import Any, NamedTuple, Protocol

from nodemanager.model.records import Pause


class Handover(NamedTuple):
    """What the next holder of the lease needs, and finds in neither the scheduler nor the clouds."""

    author: str
    """The daemon whose state this is. A successor copies it unchanged until it acts itself."""
    pauses: tuple[Pause, ...]
    month_start: float
    spent: float
    """The money spent from `month_start` until `spent_until`."""
    spent_until: float

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "pauses": [pause._asdict() for pause in self.pauses]}

    @classmethod
    def from_json(cls, value: Any) -> "Handover | None":
        """Return the handover, or None if the value is not one."""
        try:
            times_and_money = (number(value[key]) for key in ("month_start", "spent", "spent_until"))
            return cls(str(value["author"]), tuple(map(_pause, value["pauses"])), *times_and_money)
        except (LookupError, TypeError, ValueError):
            return None


class LeaseRecord(NamedTuple):
    """The lease as the scheduler keeps it."""

    holder: str
    """The holder's name, which is empty once the lease has been released."""
    renewed_at: float
    """The time of the write by the holder's clock. Other daemons look only at whether it changes."""
    duration_s: float
    """How long the record must stay unchanged before another daemon may take the lease."""
    handover: Handover | None = None


class Standby(NamedTuple):
    """Why a daemon may not act."""

    holder: str = ""
    """The other daemon that holds the lease, as last read."""
    holder_is_alive: bool = False
    """Whether that daemon has been seen to renew the lease."""
    failure: str = ""
    """The error of the last call, if the lease could not be read or written."""

    @property
    def is_normal(self) -> bool:
        """Whether another daemon holds the lease, and nothing keeps this one from taking over in its turn."""
        return bool(self.holder) and not self.failure

    @property
    def reason(self) -> str:
        if self.failure:
            return f"this daemon stands by, since it cannot read or renew the lease: {self.failure}"
        if self.holder:
            return f"this daemon stands by for {self.holder}, which holds the lease"
        return "this daemon stands by until the scheduler has confirmed its lease"


class LeaseStore(Protocol):
    """The place of the lease in a scheduler. Raises SchedulerError. Called from one thread at a time."""

    atomic: bool
    """Whether a write fails if the lease has changed since the last `read`."""

    def read(self) -> LeaseRecord | None:
        """Return the lease, or None if there is none or it cannot be understood."""

    def write(self, record: LeaseRecord) -> None:
        """Replace what the last `read` found."""

    def remove(self) -> None:
        """Take the lease out of the scheduler for good, where the scheduler allows that."""


def number(value: Any) -> float:
    """Return a stored time or amount. Raises TypeError or ValueError for anything else."""
    if not 0 <= value < 1e15:
        raise ValueError(value)
    return float(value)


def _pause(value: Any) -> Pause:
    pool = None if value["pool"] is None else str(value["pool"])
    until = None if value["until"] is None else number(value["until"])
    return Pause(pool, until, str(value["reason"]), str(value["by"]), number(value["since"]))
