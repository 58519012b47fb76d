"""Reads an instance's tags and state, and EC2's reason for that.

ElementTree finds a plain tag ten times as fast as a path, so no path is used for a running instance.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element

from nodemanager.clouds.ec2.api import child, text
from nodemanager.clouds.replies import scrub
from nodemanager.model.vms import ReasonCode, VmState

STATES = {
    "pending": VmState.PENDING,
    "running": VmState.RUNNING,
    "stopping": VmState.STOPPED,
    "stopped": VmState.STOPPED,
    "shutting-down": VmState.TERMINATING,
    "terminated": VmState.TERMINATED,
}
_REASON_CODES = {
    "Server.InsufficientInstanceCapacity": ReasonCode.SOLD_OUT,
    "Client.VolumeLimitExceeded": ReasonCode.QUOTA,
    "Client.InternalError": ReasonCode.DENIED,
    "Client.InvalidKMSKey.InvalidState": ReasonCode.DENIED,
    "Client.InvalidSnapshot.NotFound": ReasonCode.DENIED,
    "Server.SpotInstanceShutdown": ReasonCode.RECLAIMED,
    "Server.SpotInstanceTermination": ReasonCode.RECLAIMED,
}
_BY_A_CALLER = ("", "Client.UserInitiatedShutdown")
_KMS_HINT = "; most often the daemon may not use the KMS key of an encrypted volume"


def state(instance: Element) -> VmState:
    return STATES.get(text(child(instance, "instanceState"), "name"), VmState.UNKNOWN)


def tags(instance: Element) -> Iterable[Element]:
    return chain.from_iterable(instance.findall("tagSet"))


def is_listed(instance: Element) -> bool:
    """Return whether the instance exists, or has a reason for its end that the daemon does not know."""
    return state(instance) is not VmState.TERMINATED or _reason_code(instance) not in _BY_A_CALLER


def reason(instance: Element) -> dict[str, Any]:
    """Return the `reason` and `reason_code` of the instance's Vm."""
    if (
        state(instance) in (VmState.PENDING, VmState.RUNNING)
        or (code := _reason_code(instance)) in _BY_A_CALLER
    ):
        return {}
    words = scrub(instance.findtext("stateReason/message") or code)
    words += _KMS_HINT if code == "Client.InternalError" else ""
    return {"reason": words, "reason_code": _REASON_CODES.get(code, ReasonCode.OTHER)}


def _reason_code(instance: Element) -> str:
    return instance.findtext("stateReason/code", "")
