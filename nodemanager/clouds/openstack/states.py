"""Reads a server's state, and classes nova's messages, which have no codes finer than the HTTP status."""

import re
from collections.abc import Mapping
from typing import Any

from nodemanager.clouds.replies import scrub
from nodemanager.model.vms import ReasonCode, VmState

_POWERED_ON = 1
_INTERRUPTED = (
    "PAUSED",
    "RESCUE",
    "REBOOT",
    "HARD_REBOOT",
    "REBUILD",
    "RESIZE",
    "VERIFY_RESIZE",
    "REVERT_RESIZE",
)
"""A server may come back from these, so the scheduler's view of its node decides whether it is kept."""
STATES = {
    "BUILD": VmState.PENDING,
    **dict.fromkeys(("ACTIVE", "MIGRATING", "PASSWORD", *_INTERRUPTED), VmState.RUNNING),
    **dict.fromkeys(("ERROR", "SHUTOFF", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED"), VmState.STOPPED),
    **dict.fromkeys(("DELETED", "SOFT_DELETED"), VmState.TERMINATING),
    "UNKNOWN": VmState.UNKNOWN,
}
_CLASSES = {
    ReasonCode.SOLD_OUT: r"No valid host|maximum number of retries|No (more|fixed) IP addresses",
    ReasonCode.QUOTA: r"quota exceeded|maximum number of|ExceedsAvailableQuota|LimitExceeded",
    ReasonCode.DENIED: r"is unacceptable|is too small|is smaller than|could not be found|not authorized",
}


def state(server: Mapping[str, Any]) -> VmState:
    if server.get("OS-EXT-STS:task_state") == "deleting":
        return VmState.TERMINATING
    # A failed migration leaves a server in ERROR while its jobs run on.
    if server["status"] == "ERROR" and server.get("OS-EXT-STS:power_state") == _POWERED_ON:
        return VmState.RUNNING
    return STATES.get(server["status"], VmState.UNKNOWN)


def reason(server: Mapping[str, Any]) -> tuple[str, ReasonCode]:
    """Return nova's words for why the server failed, if it did, and their class."""
    message = (server.get("fault") or {}).get("message", "") if state(server) is VmState.STOPPED else ""
    return scrub(message), classify(message)


def classify(message: str) -> ReasonCode:
    fitting = (code for code, pattern in _CLASSES.items() if re.search(pattern, message, re.IGNORECASE))
    return next(fitting, ReasonCode.OTHER)
