"""Gets access tokens through google-auth, from Google's application default credentials."""

import json
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from nodemanager.clouds.replies import expect, scrub
from nodemanager.clouds.rest import Token
from nodemanager.clouds.transport import Transport
from nodemanager.model.errors import CloudError, Denied, Throttled

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN_URL = "https://oauth2.googleapis.com/token"
_SECRET_FIELDS = ("assertion", "client_secret", "refresh_token", "subject_token")
_JWT = re.compile(r"eyJ[\w.-]+")
_LINK_LOCAL = "169.254."
_NO_FILE = "GOOGLE_APPLICATION_CREDENTIALS is not set, and"


class _Response(NamedTuple):
    """A reply in the form that google-auth reads."""

    status: int
    headers: Mapping[str, str]
    data: bytes


class _Sender:
    """Sends google-auth's requests with our timeout and TLS settings, and notes the secrets in them.

    Passing faults are raised as our own errors, on which the library does not sleep and try again.
    """

    def __init__(self, transport: Transport, metadata_host: str | None) -> None:
        self._transport, self._metadata_host = transport, metadata_host
        self._secrets: list[str] = []

    def __call__(
        self,
        url: str,
        method: str = "GET",
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        **_: object,
    ) -> _Response:
        text = body.decode() if isinstance(body, bytes) else body
        self._secrets += [value for key, value in parse_qsl(text or "") if key in _SECRET_FIELDS]
        self._secrets += [
            value.split()[-1] for key, value in (headers or {}).items() if key.lower() == "authorization"
        ]
        parts = urlsplit(url)
        if self._metadata_host:
            # Where a VM has certificates for it the library chooses HTTPS, which only its own client speaks.
            parts = parts._replace(scheme="http", netloc=self._metadata_host)
        direct = bool(self._metadata_host) or parts.netloc.startswith(_LINK_LOCAL)
        reply = self._transport.send(method, parts.geturl(), headers=headers, body=text, direct=direct)
        if reply.status in (408, 429) or reply.status >= 500:
            message = f"{parts.netloc} answered a login with HTTP {reply.status}: {self.hide(reply.text)}"
            raise Throttled(message, reply.retry_after) if reply.status == 429 else CloudError(message)
        return _Response(reply.status, reply.headers, reply.text.encode())

    def hide(self, text: str) -> str:
        return _JWT.sub("[hidden]", scrub(text, self._secrets))


def log_in(transport: Transport) -> Token:
    """Return a new token. The file is read each time, so that a new key needs no restart."""
    if path := _file():
        return _refresh(_from_file(path), _Sender(transport, None), str(path))
    credentials = _library("auth.compute_engine").Credentials()
    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    try:
        return _refresh(credentials, _Sender(transport, host), "this host's service account")
    except Throttled:
        raise
    except CloudError as error:
        raise type(error)(f"{_NO_FILE} {error}") from None


def _library(module: str) -> Any:
    try:
        return import_module(f"google.{module}")
    except ImportError as error:
        raise Denied(f"cannot import google-auth ({error}): run `pip install google-auth`") from None


def _file() -> Path | None:
    # Not `google.auth.default`, which also runs gcloud and calls Google, only to learn a project's id.
    if named := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return Path(named)
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud")).expanduser()
    path = gcloud / "application_default_credentials.json"
    return path if os.access(path, os.F_OK) else None


def _from_file(path: Path) -> Any:
    library_error = _library("auth.exceptions").GoogleAuthError
    try:
        return _from_info(expect(dict, json.loads(path.read_bytes())))
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    except (library_error, ValueError, LookupError, TypeError, AttributeError):
        # The text of these errors may quote the file.
        raise Denied(
            f"{path} is damaged, or holds no Google credentials: write it again with `gcloud`"
        ) from None


def _from_info(info: dict[str, Any]) -> Any:
    match info["type"]:
        case "service_account":
            account = _library("oauth2.service_account").Credentials
            return account.from_service_account_info({"token_uri": _TOKEN_URL, **info}, scopes=_SCOPES)
        case "authorized_user":
            user = _library("oauth2.credentials").Credentials.from_authorized_user_info(info)
            return user.with_token_uri(info.get("token_uri", _TOKEN_URL))
        case "external_account":
            return _library(_external_module(info)).Credentials.from_info(info, scopes=_SCOPES)
        case "external_account_authorized_user":
            return _library("auth.external_account_authorized_user").Credentials.from_info(info)
        case "impersonated_service_account":
            impersonated = _library("auth.impersonated_credentials").Credentials
            return impersonated.from_impersonated_service_account_info(info, scopes=_SCOPES)
    raise ValueError


def _external_module(info: Mapping[str, Any]) -> str:
    if info["subject_token_type"].endswith(":aws4_request"):
        return "auth.aws"
    return "auth.pluggable" if "executable" in info["credential_source"] else "auth.identity_pool"


def _refresh(credentials: Any, sender: _Sender, source: str) -> Token:
    library_error = _library("auth.exceptions").GoogleAuthError
    try:
        credentials.refresh(sender)
    except (library_error, OSError) as error:
        words = error.args[0] if error.args and isinstance(error.args[-1], dict) else error
        raise Denied(f"the login with {source} failed: {sender.hide(str(words))}") from None
    lifetime = credentials.expiry.replace(tzinfo=UTC) - datetime.now(UTC)
    return Token(expect(str, credentials.token), lifetime.total_seconds())
