"""Calls nova, with a token from keystone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodemanager.clouds.openstack import OpenStackSettings, credentials, login, states
from nodemanager.clouds.replies import expect, parsing
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.transport import Transport, pages
from nodemanager.model.errors import CloudError, Denied, Throttled
from nodemanager.model.vms import SHORTAGES


def microversion(version: str) -> dict[str, str]:
    return {"OpenStack-API-Version": f"compute {version}"}


class NovaApi(RestApi):
    """The client for nova."""

    name = "OpenStack"

    def __init__(self, settings: OpenStackSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self._settings = settings
        self._compute = ""
        self.roles: list[str] = []
        """The roles of the last login."""

    def url(self, path: str) -> str:
        return f"{self._compute}/{path}"

    def headers(self, token: str) -> dict[str, str]:
        # 2.67 is the first version at which a server can be given both tags and a type of volume.
        return {"X-Auth-Token": token, "Accept": "application/json", **microversion("2.67")}

    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        ((kind, error),) = body.items()
        words = expect(str, error["message"])
        otherwise = Throttled if kind == "overLimit" else None
        return words, SHORTAGES.get(states.classify(words), otherwise)

    def items(self, collection: str, params: Mapping[str, str]) -> Iterator[Any]:
        """Yield every item of a paged collection, with its details."""

        def fetch(marker: str) -> tuple[list[Any], str | None]:
            page = self.get(f"{collection}/detail", {**params, "marker": marker} if marker else params)
            found = expect(list, page[collection])
            more = any(link["rel"] == "next" for link in page.get(f"{collection}_links", []))
            return found, found[-1]["id"] if more else None

        for page in pages(fetch):
            yield from page

    def flavors(self) -> dict[str, Any]:
        """Return the flavors by name. Of several with one name, the first counts."""
        with parsing("nova's list of flavors"):
            return {flavor["name"]: flavor for flavor in reversed(list(self.items("flavors", {})))}

    def server_group(self, name_or_id: str) -> dict[str, Any]:
        with parsing("nova's list of server groups"):
            groups = self.get("os-server-groups")["server_groups"]
            fitting = [expect(dict, group) for group in groups if name_or_id in (group["id"], group["name"])]
        if len(fitting) != 1:
            raise Denied(f"the project has {len(fitting) or 'no'} server groups named {name_or_id}")
        return fitting[0]

    def log_in(self) -> Token:
        found = credentials.read(self._settings.profile)
        self.transport.tls = credentials.tls(found)
        granted = login.log_in(found, self.transport.tls, self._settings.timeout)
        self._compute = self._settings.endpoint or self._endpoint(granted.catalog, found)
        self.roles = granted.roles
        return granted.token

    def _endpoint(self, catalog: Sequence[Any], found: Mapping[str, str]) -> str:
        region = self._settings.region or found.get("region_name")
        interface = found.get("interface", "public").removesuffix("URL")
        urls = {
            expect(str, endpoint["url"]).rstrip("/")
            for service in catalog
            if service["type"] == "compute"
            for endpoint in service["endpoints"]
            if endpoint["interface"] == interface and (not region or region == endpoint["region_id"])
        }
        if len(urls) != 1:
            where = f"in region {region}" if region else "over all regions"
            found_here = f"the catalog has {len(urls)} {interface} compute endpoints {where}"
            raise Denied(f"{found_here}: check `region`, and the credentials' `interface`")
        return urls.pop()
