"""Lists the instances of a region that have one of our labels."""

import math
import time
from collections.abc import Mapping
from typing import Any

from nodemanager.clouds.gce import GceSettings, paths
from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.gce.launch_request import label
from nodemanager.clouds.replies import expect, scrub
from nodemanager.model.errors import CloudError, Denied, Refused

_INCOMPLETE = ("UNREACHABLE", "PARTIAL_SUCCESS")
_BY_ZONE_S = 600.0


class Listing:
    """Lists every zone of the region, so that removing one from the configuration strands no VM.

    One call usually does that. It covers all regions, so after it has failed our zones are asked in turn.
    """

    def __init__(self, api: GceApi, settings: GceSettings) -> None:
        self._api, self._settings = api, settings
        self._by_zone_until_mono = -math.inf

    def in_region(self, tag: str, value: str) -> list[Any]:
        if time.monotonic() < self._by_zone_until_mono and (zones := self._zones()):
            return [instance for zone in zones for instance in self.in_zone(zone, tag, value)]
        path = f"{self._api.project}/aggregated/instances"
        try:
            pages = self._api.pages(path, "instanceAggregatedList", _filter(tag, value))
            return [instance for page in pages for instance in self._in_our_region(page)]
        except CloudError as error:
            if not isinstance(error, Refused):
                self._by_zone_until_mono = time.monotonic() + _BY_ZONE_S
            raise

    def in_zone(self, zone: str, tag: str, value: str) -> list[Any]:
        path = f"{self._api.project}/zones/{zone}/instances"
        pages = self._api.pages(path, "instanceList", _filter(tag, value))
        return [instance for page in pages for instance in _complete(zone, page, "items")]

    def _zones(self) -> list[str]:
        """Return the region's zones, or none if the role does not let us read them."""
        try:
            return [paths.last(zone) for zone in self._api.get(paths.region(self._settings))["zones"]]
        except Denied:
            return []

    def _in_our_region(self, page: Mapping[str, Any]) -> list[Any]:
        if unread := [name for name in page.get("unreachables", []) if self._settings.region in name]:
            raise CloudError(f"Google could not list {scrub(', '.join(unread))}")
        return [
            instance
            for name, scope in page.get("items", {}).items()
            if paths.is_our_zone(self._settings, name)
            for instance in _complete(name, scope, "instances")
        ]


def _complete(zone: str, part: Mapping[str, Any], key: str) -> list[Any]:
    if part.get("warning", {}).get("code") in _INCOMPLETE:
        raise CloudError(f"Google could not list {scrub(zone)}")
    return expect(list, part.get(key, []))


def _filter(tag: str, value: str) -> dict[str, str]:
    return {"filter": f'labels.{tag} = "{label(value)}"'}
