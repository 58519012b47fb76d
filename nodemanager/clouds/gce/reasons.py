"""Finds why Compute Engine stopped an instance, which only the zone's operations record."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nodemanager.clouds.gce import paths
from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.replies import parsing, scrub, unix_time
from nodemanager.model.errors import CloudError
from nodemanager.model.vms import ReasonCode

log = logging.getLogger(__name__)

_EVENTS = {
    "compute.instances.preempted": ReasonCode.RECLAIMED,
    "compute.instances.hostError": ReasonCode.OTHER,
    "compute.instances.terminateOnHostMaintenance": ReasonCode.OTHER,
    "compute.instances.guestTerminate": ReasonCode.OTHER,
}
_FILTER = " OR ".join(f'(operationType = "{event}")' for event in _EVENTS)


class Reason(NamedTuple):
    """Google's words for why an instance stopped, and their class."""

    words: str = ""
    code: ReasonCode = ReasonCode.OTHER


class Reasons:
    """Asks once for each state that a stopped instance is seen in, with one listing for all of a zone."""

    def __init__(self, api: GceApi) -> None:
        self._api = api
        self._known: dict[tuple[str, str], Reason] = {}

    def read(self, stopped: Sequence[Mapping[str, Any]]) -> dict[str, Reason]:
        """Return the reason of each instance, by its name."""
        zones = {paths.last(each["zone"]) for each in stopped if _key(each) not in self._known}
        events = {target: event for zone in zones for target, event in self._latest_events(zone).items()}
        self._known = {
            _key(each): self._known.get(_key(each)) or _reason(each, events.get(each.get("id", "")))
            for each in stopped
        }
        return {name: reason for (name, _), reason in self._known.items()}

    def _latest_events(self, zone: str) -> dict[str, tuple[float, Reason]]:
        """Return the time and meaning of the last event of each instance, by the instance's id."""
        path, latest = f"{self._api.project}/zones/{zone}/operations", {}
        try:
            with parsing("Google's list of operations"):
                events = self._api.items(path, "operationList", {"filter": _FILTER})
                for event in sorted(events, key=lambda event: unix_time(event["insertTime"])):
                    kind, message = event["operationType"], event.get("statusMessage")
                    reason = Reason(scrub(f"{kind}: {message}" if message else kind), _EVENTS[kind])
                    latest[event["targetId"]] = unix_time(event["insertTime"]), reason
        except CloudError as error:
            # The listing of VMs matters more than their reasons.
            log.debug("cannot read why VMs in %s stopped: %s", zone, error)
        return latest


def _key(instance: Mapping[str, Any]) -> tuple[str, str]:
    return instance["name"], instance["status"]


def _reason(instance: Mapping[str, Any], event: tuple[float, Reason] | None) -> Reason:
    started_at = unix_time(instance.get("lastStartTimestamp") or instance["creationTimestamp"])
    if event and event[0] >= started_at:
        return event[1]
    return Reason(scrub(instance.get("statusMessage", "")))
