"""Calls nova, with a token from keystone."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodemanager.clouds.openstack import OpenStackSettings, credentials
from nodemanager.clouds.replies import expect, unix_time
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.tls import Tls
from nodemanager.clouds.transport import Transport, pages
from nodemanager.model.errors import CloudError, Denied, QuotaReached, Throttled


def microversion(version: str) -> dict[str, str]:
    return {"OpenStack-API-Version": f"compute {version}"}


class NovaApi(RestApi):
    """The client for nova."""

    name = "OpenStack"

    def __init__(self, settings: OpenStackSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self._settings = settings
        self._compute = ""

    def url(self, path: str) -> str:
        return f"{self._compute}/{path}"

    def headers(self, token: str) -> dict[str, str]:
        # 2.67 is the first version at which a server can be given both tags and a type of volume.
        return {"X-Auth-Token": token, "Accept": "application/json", **microversion("2.67")}

    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        ((kind, error),) = body.items()
        words = expect(str, error["message"])
        if "quota exceeded" in words.lower() or "maximum number of" in words.lower():
            return words, QuotaReached
        return words, Throttled if kind == "overLimit" else None

    def items(self, collection: str, params: Mapping[str, str]) -> Iterator[Any]:
        """Yield every item of a paged collection, with its details."""

        def fetch(marker: str) -> tuple[list[Any], str | None]:
            page = self.get(f"{collection}/detail", {**params, "marker": marker} if marker else params)
            found = expect(list, page[collection])
            more = any(link["rel"] == "next" for link in page.get(f"{collection}_links", []))
            return found, found[-1]["id"] if more else None

        for page in pages(fetch):
            yield from page

    def log_in(self) -> Token:
        found = credentials.read(self._settings.profile)
        self.transport.tls = Tls(found.get("cacert"))
        url = f"{found['auth_url'].rstrip('/').removesuffix('/v3')}/v3/auth/tokens"
        body = json.dumps({"auth": credentials.login_request(found)})
        reply = self.transport.send("POST", url, headers={"Content-Type": "application/json"}, body=body)
        self.require_login(reply, [found.get("password", ""), found.get("application_credential_secret", "")])
        token = reply.json()["token"]
        self._compute = self._settings.endpoint or self._endpoint(token["catalog"], found)
        return Token(
            reply.headers["x-subject-token"], unix_time(token["expires_at"]) - unix_time(token["issued_at"])
        )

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
            raise Denied(f"the catalog has {len(urls)} {interface} compute endpoints {where}: check `region`")
        return urls.pop()
