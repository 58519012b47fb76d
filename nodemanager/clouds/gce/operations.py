"""Follows the operation of a launch, and finds why it failed."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.gce.errors import read_errors
from nodemanager.clouds.replies import scrub
from nodemanager.model.errors import CloudError, Denied


def finished(api: GceApi, zone: str, operation: Mapping[str, Any], timeout_s: float) -> Mapping[str, Any]:
    """Poll an operation until it is done, and return it."""
    deadline_mono, pause_s = time.monotonic() + timeout_s, 0.05
    while operation["status"] != "DONE":
        if time.monotonic() > deadline_mono:
            raise CloudError(f"Google has not finished the launch after {timeout_s:g} s")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 2.0)
        operation = api.get(f"{api.project}/zones/{zone}/operations/{operation['name']}")
    return operation


def refusal(api: GceApi, zone: str, operation: Mapping[str, Any], secrets: Sequence[str]) -> CloudError:
    """Return the refusal for an operation that started no VM.

    One that names no shortage is Denied whatever its HTTP status, since a wrong setting ends in a 503 too.
    """
    errors, advice = operation["error"]["errors"], ""
    words, kind = read_errors(errors)
    if kind is None and (group := operation.get("operationGroupId")):
        try:
            words, kind = read_errors([*errors, *_causes(api, zone, group)])
        except Denied:
            advice = " (grant compute.zoneOperations.list to see the cause)"
    return (kind or Denied)(f"Google started no VM: {scrub(words, secrets)}{advice}")


def _causes(api: GceApi, zone: str, group: str) -> list[Any]:
    """Return one error of each code from the operations that inserted the single VMs."""
    params = {"filter": f'(operationType = "insert") AND (operationGroupId = "{group}")'}
    inserts = api.items(f"{api.project}/zones/{zone}/operations", "operationList", params)
    causes = {error["code"]: error for each in inserts for error in each.get("error", {}).get("errors", [])}
    return list(causes.values())
