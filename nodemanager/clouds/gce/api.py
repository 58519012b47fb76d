"""Calls Compute Engine, with Google's application default credentials."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from libcloud.common.google import GoogleAuthError, GoogleServiceAcctAuthConnection

from nodemanager.clouds.gce import GceSettings
from nodemanager.clouds.replies import expect
from nodemanager.clouds.rest import RestApi, Token
from nodemanager.clouds.transport import FORM, Transport, pages
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut, Throttled

_COMPUTE_SKUS = "services/6F81-5844-456A/skus"
_TOKEN_URL = "https://oauth2.googleapis.com/token"
_LIBCLOUD_AUDIENCE = "https://accounts.google.com/o/oauth2/token"
_KINDS: dict[type[CloudError], tuple[str, ...]] = {
    Throttled: ("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT", "RESOURCE_OPERATION_RATE"),
    QuotaReached: ("QUOTA_EXCEEDED", "quotaExceeded"),
    SoldOut: ("ZONE_RESOURCE_POOL_EXHAUSTED", "IP_SPACE_EXHAUSTED", "insufficientCapacity"),
}


class _Assertion(GoogleServiceAcctAuthConnection):
    """Uses libcloud to sign a service account's request for a token, and returns the request unsent."""

    def _token_request(self, request_body: dict[str, str]) -> dict[str, str]:
        return request_body


class GceApi(RestApi):
    """The client for Compute Engine."""

    name = "Google"
    scope = "https://www.googleapis.com/auth/compute"

    def __init__(self, settings: GceSettings) -> None:
        super().__init__(Transport(settings.timeout))
        self._endpoint = settings.endpoint

    def url(self, path: str) -> str:
        return f"{self._endpoint}/compute/v1/{path}"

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

    def log_in(self) -> Token:
        gcloud = Path(os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud")).expanduser()
        named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        path = Path(named) if named else gcloud / "application_default_credentials.json"
        if not named and not os.access(path, os.F_OK):
            return self._from_metadata()
        url, grant = _grant(path, self.scope)
        reply = self.transport.send("POST", url, headers=FORM, body=urlencode(grant))
        return self.oauth_token(reply, [value for key, value in grant.items() if key != "grant_type"])

    def _from_metadata(self) -> Token:
        host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
        url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
        try:
            reply = self.transport.send("GET", url, headers={"Metadata-Flavor": "Google"}, direct=True)
        except CloudError as error:
            raise Denied(f"GOOGLE_APPLICATION_CREDENTIALS is not set, and {error}") from None
        return self.oauth_token(reply)


class BillingApi(GceApi):
    """The client for the Cloud Billing Catalog API. Its token needs a wider scope than Compute Engine's."""

    scope = "https://www.googleapis.com/auth/cloud-platform"

    def __init__(self, settings: GceSettings) -> None:
        super().__init__(settings)
        self._endpoint = settings.price_list_at("https://cloudbilling.googleapis.com")

    def url(self, path: str) -> str:
        return f"{self._endpoint}/v1/{path}"

    def compute_skus(self, region: str) -> list[Any]:
        """Return Compute Engine's SKUs in a region. The API has no filter, so all are read."""

        def fetch(marker: str) -> tuple[list[Any], str | None]:
            page = self.get(_COMPUTE_SKUS, {"pageSize": "1000"} | ({"pageToken": marker} if marker else {}))
            here = [
                sku for sku in expect(list, page.get("skus", [])) if region in sku.get("serviceRegions", ())
            ]
            return here, page.get("nextPageToken")

        return [sku for page in pages(fetch) for sku in page]


def _grant(path: Path, scope: str) -> tuple[str, dict[str, str]]:
    """Return where to ask for a token with this file of credentials, and what to send."""
    try:
        key = json.loads(path.read_bytes())
        url = key.get("token_uri", _TOKEN_URL)
        if key["type"] == "authorized_user":
            grant = {name: key[name] for name in ("client_id", "client_secret", "refresh_token")}
            return url, {"grant_type": "refresh_token", **grant}
        if key["type"] == "service_account":
            signer: Any = _Assertion(key["client_email"], {"private_key": key["private_key"]}, [scope])  # type: ignore[no-untyped-call]
            return _LIBCLOUD_AUDIENCE if url == _TOKEN_URL else url, signer.get_new_token()
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    except GoogleAuthError:
        raise Denied(f"cannot sign with {path}: it is damaged, or the `gce` extra is not installed") from None
    except (ValueError, KeyError, AttributeError):
        pass
    raise Denied(f"{path} must hold a service account's key or a gcloud user's credentials, as JSON")


def read_errors(errors: Sequence[Mapping[str, Any]]) -> tuple[str, type[CloudError] | None]:
    """Return the errors' messages and type. A call's errors have a `reason`, an operation's a `code`."""
    codes = [str(error.get("reason") or error["code"]) for error in errors]
    lines = (f"{code}: {error.get('message', '')}" for code, error in zip(codes, errors, strict=True))
    kinds = (kind for kind, starts in _KINDS.items() if any(code.startswith(starts) for code in codes))
    return "; ".join(dict.fromkeys(lines)), next(kinds, None)
