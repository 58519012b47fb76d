"""Reads a VM's state, and the reason for a failure, from the statuses of its instance view."""

from collections.abc import Mapping, Sequence
from typing import Any

from nodemanager.clouds.azure.errors import classify
from nodemanager.clouds.replies import scrub
from nodemanager.model.vms import ReasonCode, VmState

Statuses = Sequence[Mapping[str, Any]]

_POWER = {
    "PowerState/starting": VmState.PENDING,
    "PowerState/running": VmState.RUNNING,
    "PowerState/stopping": VmState.STOPPED,
    "PowerState/stopped": VmState.STOPPED,
    "PowerState/deallocating": VmState.STOPPED,
    "PowerState/deallocated": VmState.STOPPED,
}


def state(provisioning: str, statuses: Statuses) -> VmState:
    power = next((_POWER[status["code"]] for status in statuses if status.get("code") in _POWER), None)
    if provisioning == "Deleting":
        return VmState.TERMINATING
    # A VM whose extension failed is marked Failed too, and may be running jobs.
    if power is VmState.RUNNING:
        return power
    if provisioning == "Creating":
        return VmState.PENDING
    if provisioning in ("Failed", "Canceled") and statuses:
        return VmState.STOPPED
    return power or VmState.UNKNOWN


def reason(statuses: Statuses) -> tuple[str, ReasonCode]:
    """Return Azure's words for why the VM failed, if it did, and their class."""
    for status in statuses:
        if status.get("code", "").lower().startswith("provisioningstate/failed"):
            code, message = status["code"].rpartition("/")[2], status.get("message") or ""
            return scrub(f"{code}: {message}" if message else code), classify([code], message)
    return "", ReasonCode.OTHER
