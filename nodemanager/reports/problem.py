"""One entry in the list of problems. The `status` command imports this, so it loads nothing slow."""

from enum import StrEnum, auto

from nodemanager.reports import Report

LEVELS = ("error", "warning", "notice")


class ProblemKind(StrEnum):
    """The values of a problem's `kind` in JSON, and of that label in the metrics."""

    DAEMON_DOWN = auto()
    STANDBY = auto()
    STALE = auto()
    CALL_FAILING = auto()
    BOOT_FAILED = auto()
    BOOT_OVERDUE = auto()
    NODE_FAILED = auto()
    TERMINATION_OVERDUE = auto()
    JOB_STUCK = auto()
    BACKOFF = auto()
    PAUSED = auto()
    JOBS_BLOCKED = auto()
    JOBS_IMPOSSIBLE = auto()
    NODE_LOST = auto()
    NODE_UNUSABLE = auto()
    NODE_DRAINED = auto()
    NODE_RESERVED = auto()
    NODE_HELD = auto()
    NODE_OUTDATED = auto()
    REPLACEMENT_BLOCKED = auto()


def problem(
    level: str,
    kind: ProblemKind,
    message: str,
    *,
    setting: str = "",
    since: float | None = None,
    until: float | None = None,
    cost: float = 0.0,
    cure: str = "",
) -> Report:
    """Return a problem. `cost` is what it has cost so far in VMs that ran no job."""
    return {
        "level": level,
        "kind": kind,
        "message": message,
        "setting": setting,
        "since": since,
        "until": until,
        "cost": round(cost, 6),
        "cure": cure,
    }
