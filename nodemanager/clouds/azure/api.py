"""Calls Azure Resource Manager."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from nodemanager.clouds.azure import AzureSettings, credentials
from nodemanager.clouds.azure.errors import classify
from nodemanager.clouds.replies import expect
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.transport import Transport, pages
from nodemanager.model.errors import CloudError
from nodemanager.model.vms import SHORTAGES

COMPUTE = {"api-version": "2026-04-01"}
GALLERY = {"api-version": "2026-03-03"}
NETWORK = {"api-version": "2026-05-01"}


class AzureApi(RestApi):
    """The client for Azure Resource Manager."""

    name = "Azure"

    def __init__(self, settings: AzureSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self._endpoint = settings.endpoint
        self._timeout_s = settings.timeout

    def url(self, path: str) -> str:
        return self._endpoint + path

    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        errors = [body["error"], *(body["error"].get("details") or [])]
        words = "; ".join(f"{error['code']}: {error.get('message', '')}" for error in errors)
        return words, SHORTAGES.get(classify((error["code"] for error in errors), words))

    def items(self, path: str, params: Mapping[str, str]) -> Iterator[Any]:
        """Yield every item of a paged list."""

        def fetch(link: str) -> tuple[list[Any], str | None]:
            # Only the link's path is followed, so that the token goes to no other host.
            onward = urlsplit(link)
            page = self.get(f"{onward.path}?{onward.query}") if link else self.get(path, params)
            return expect(list, page["value"]), page.get("nextLink")

        for page in pages(fetch):
            yield from page

    def log_in(self) -> Token:
        return credentials.log_in(self._endpoint, self._timeout_s)
