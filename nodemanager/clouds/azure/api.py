"""Calls Azure Resource Manager, as a service principal or a managed identity."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from nodemanager.clouds.azure import AzureSettings
from nodemanager.clouds.boot import METADATA_ADDRESS
from nodemanager.clouds.replies import expect
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.transport import FORM, Transport, pages
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut

SOLD_OUT = (
    "AllocationFailed",
    "ZonalAllocationFailed",
    "OverconstrainedAllocationRequest",
    "OverconstrainedZonalAllocationRequest",
    "SkuNotAvailable",
    "SubnetIsFull",
)


class AzureApi(RestApi):
    """The client for Azure Resource Manager."""

    name = "Azure"

    def __init__(self, settings: AzureSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self._endpoint = settings.endpoint

    def url(self, path: str) -> str:
        return self._endpoint + path

    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        errors = [body["error"], *(body["error"].get("details") or [])]
        codes = {error["code"] for error in errors}
        words = "; ".join(f"{error['code']}: {error.get('message', '')}" for error in errors)
        if codes.intersection(SOLD_OUT):
            return words, SoldOut
        over = "QuotaExceeded" in codes or ("OperationNotAllowed" in codes and "quota" in words.lower())
        return words, QuotaReached if over else None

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
        client, proof = os.environ.get("AZURE_CLIENT_ID"), _proof()
        if not proof:
            return self._as_managed_identity(client)
        tenant = os.environ.get("AZURE_TENANT_ID")
        if not client or not tenant:
            raise Denied("a service principal needs AZURE_TENANT_ID and AZURE_CLIENT_ID too")
        authority = os.environ.get("AZURE_AUTHORITY_HOST", "login.microsoftonline.com").rstrip("/")
        url = f"{'' if '://' in authority else 'https://'}{authority}/{tenant}/oauth2/v2.0/token"
        grant = {
            "grant_type": "client_credentials",
            "client_id": client,
            "scope": f"{self._endpoint}/.default",
        }
        reply = self.transport.send("POST", url, headers=FORM, body=urlencode(grant | proof))
        return self.oauth_token(reply, list(proof.values()))

    def _as_managed_identity(self, client: str | None) -> Token:
        host = os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST", METADATA_ADDRESS).rstrip("/")
        params = {"api-version": "2018-02-01", "resource": f"{self._endpoint}/"}
        if client:
            params["client_id"] = client
        url = f"{host}/metadata/identity/oauth2/token"
        try:
            reply = self.transport.send("GET", url, params=params, headers={"Metadata": "true"}, direct=True)
        except CloudError as error:
            raise Denied(f"AZURE_CLIENT_SECRET is not set, and for a managed identity {error}") from None
        return self.oauth_token(reply)


def _proof() -> dict[str, str]:
    """Return the login fields that prove a service principal's identity, or none if none is set up."""
    if secret := os.environ.get("AZURE_CLIENT_SECRET"):
        return {"client_secret": secret}
    if not (path := os.environ.get("AZURE_FEDERATED_TOKEN_FILE")):
        return {}
    try:
        assertion = Path(path).read_text().strip()
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
    return {"client_assertion_type": kind, "client_assertion": assertion}
