"""The clients for Compute Engine, and for the APIs that give its prices and test our permissions."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from nodemanager.clouds.gce import GceSettings, credentials
from nodemanager.clouds.gce.errors import read_errors
from nodemanager.clouds.replies import expect, parsing
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.transport import Transport, pages
from nodemanager.model.errors import CloudError

_COMPUTE_SKUS = "services/6F81-5844-456A/skus"


class GceApi(RestApi):
    """The client for Compute Engine."""

    name = "Google"

    def __init__(self, settings: GceSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self.project = f"projects/{settings.project}"
        self._root = f"{settings.endpoint}/compute/v1"

    def url(self, path: str) -> str:
        return f"{self._root}/{path}"

    def log_in(self) -> Token:
        return credentials.log_in(self.transport)

    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        return read_errors(body["error"].get("errors") or [body["error"]])

    def pages(self, path: str, kind: str, params: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        def fetch(marker: str) -> tuple[dict[str, Any], str | None]:
            page = self.get(path, {**params, "pageToken": marker} if marker else params)
            # An empty page has no `items`, so only its kind tells it from any other object.
            if page["kind"] != f"compute#{kind}":
                raise ValueError
            return page, page.get("nextPageToken")

        return pages(fetch)

    def items(self, path: str, kind: str, params: Mapping[str, str]) -> Iterator[Any]:
        for page in self.pages(path, kind, params):
            yield from expect(list, page.get("items", []))


class PermissionsApi(GceApi):
    """The client for `testIamPermissions` of one service, such as `iam`. The call needs no permission."""

    def __init__(self, settings: GceSettings, service: str) -> None:
        super().__init__(settings)
        is_usual = settings.endpoint == GceSettings.model_fields["endpoint"].default
        self._root = f"https://{service}.googleapis.com/v1" if is_usual else f"{settings.endpoint}/v1"

    def lacking(self, resource: str, permissions: Collection[str]) -> list[str]:
        """Return those of the permissions that we do not have on a resource."""
        reply = self.call("POST", f"{resource}:testIamPermissions", body={"permissions": sorted(permissions)})
        with parsing("Google's list of our permissions"):
            return sorted(set(permissions) - set(reply.json().get("permissions", [])))


class BillingApi(GceApi):
    """The client for the Cloud Billing Catalog API."""

    def __init__(self, settings: GceSettings) -> None:
        super().__init__(settings)
        self._root = f"{settings.price_list_at('https://cloudbilling.googleapis.com')}/v1"

    def compute_skus(self, region: str) -> list[Any]:
        """Return Compute Engine's SKUs in a region. The API has no filter, so all are read."""

        def fetch(marker: str) -> tuple[list[Any], str | None]:
            page = self.get(_COMPUTE_SKUS, {"pageSize": "1000"} | ({"pageToken": marker} if marker else {}))
            here = [
                sku for sku in expect(list, page.get("skus", [])) if region in sku.get("serviceRegions", ())
            ]
            return here, page.get("nextPageToken")

        return [sku for page in pages(fetch) for sku in page]
