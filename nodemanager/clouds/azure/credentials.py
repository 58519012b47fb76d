"""Logs in to Azure through azure-identity, as a service principal or a managed identity."""

import os
import time
from pathlib import Path
from typing import Any

from nodemanager.clouds.login_session import LoginSession, silence
from nodemanager.clouds.rest import Token
from nodemanager.clouds.tls import Tls
from nodemanager.model.errors import Denied

_SECRET = "AZURE_CLIENT_SECRET"
_TOKEN_FILE = "AZURE_FEDERATED_TOKEN_FILE"
_CERTIFICATE = "AZURE_CLIENT_CERTIFICATE_PATH"
_PASSWORD = "AZURE_CLIENT_CERTIFICATE_PASSWORD"
_IDENTITY_UPDATING = (404, 410)
"""The statuses with which the identity endpoint answers while it is being updated."""


def log_in(endpoint: str, timeout_s: float) -> Token:
    """Return a new token for Resource Manager.

    Each login has a credential of its own, whose cache cannot hand back a token that Azure has refused.
    """
    try:
        from azure import identity
        from azure.core.pipeline.transport import RequestsTransport
    except ImportError as error:
        raise Denied(f"Azure's login needs a library: run `pip install azure-identity` ({error})") from None
    silence("azure.identity", "msal")
    proof = next((name for name in (_SECRET, _TOKEN_FILE, _CERTIFICATE) if os.environ.get(name)), None)
    assertion = _read(os.environ[_TOKEN_FILE]) if proof == _TOKEN_FILE else ""
    secrets = [assertion, *(os.environ.get(name, "") for name in (_SECRET, _PASSWORD, "IDENTITY_HEADER"))]
    with LoginSession(Tls(), timeout_s, direct=not proof) as session:
        # The daemon repeats a failed call itself, where the library would sleep for minutes.
        options = {"transport": RequestsTransport(session=session, session_owner=False), "retry_total": 0}
        try:
            granted = _credential(identity, proof, assertion, options).get_token(f"{endpoint}/.default")
        except Exception as error:
            if proof:
                raise session.failure("Azure", error, secrets) from None
            failure = session.failure("Azure", error, secrets, _IDENTITY_UPDATING)
            failure.args = (f"{failure} (as this host's managed identity, since {_SECRET} is not set)",)
            raise failure from None
    return Token(granted.token, granted.expires_on - time.time())


def _credential(identity: Any, proof: str | None, assertion: str, options: dict[str, Any]) -> Any:
    """Return the one credential that the variables ask for. A chain might fall back on another account."""
    client, tenant = os.environ.get("AZURE_CLIENT_ID"), os.environ.get("AZURE_TENANT_ID")
    if not proof:
        return identity.ManagedIdentityCredential(client_id=client or None, **options)
    if not client or not tenant:
        raise ValueError(f"with {proof}, set AZURE_TENANT_ID and AZURE_CLIENT_ID too")
    if os.environ.get("AZURE_AUTHORITY_HOST", "").startswith("http://"):
        raise ValueError("Entra ID is reached only over TLS; write AZURE_AUTHORITY_HOST with https://")
    if proof == _TOKEN_FILE:
        return identity.ClientAssertionCredential(tenant, client, lambda: assertion, **options)
    # Discovery asks the public cloud about AZURE_AUTHORITY_HOST, which a private cloud may not reach.
    options = options | {"disable_instance_discovery": True}
    if proof == _SECRET:
        return identity.ClientSecretCredential(tenant, client, os.environ[_SECRET], **options)
    path, password = os.environ[_CERTIFICATE], os.environ.get(_PASSWORD) or None
    return identity.CertificateCredential(tenant, client, path, password=password, **options)


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise Denied(f"{path} is not a token in plain text") from None
