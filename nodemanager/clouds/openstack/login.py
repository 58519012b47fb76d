"""Logs in to keystone through keystoneauth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nodemanager.clouds.login_session import LoginSession, silence
from nodemanager.clouds.rest import Token
from nodemanager.clouds.tls import Tls
from nodemanager.model.errors import Denied

_BY_SECRET = ("password", "v3password", "v3applicationcredential")
_OTHER_TYPES = ("v3oidcclientcredentials", "v3oidcpassword", "v3oidcaccesstoken", "v3token")
"""The other kinds of login that need no person, and end in an ordinary token."""
_SECRETS = ("password", "application_credential_secret", "client_secret", "access_token", "token")


class Login(NamedTuple):
    """What keystone grants."""

    token: Token
    catalog: list[Any]
    roles: list[str]


def log_in(found: Mapping[str, str], tls: Tls, timeout_s: float) -> Login:
    try:
        from keystoneauth1 import loading, session
    except ImportError as error:
        raise Denied(
            f"OpenStack's login needs a library: run `pip install keystoneauth1` ({error})"
        ) from None
    silence("keystoneauth")
    auth_type = _auth_type(found)
    options = _options(found, auth_type)
    with LoginSession(tls, timeout_s) as http:
        try:
            loader: Any = loading.get_plugin_loader(auth_type)
            known = {option.dest for option in loader.get_options()}
            plugin = loader.load_from_options(**{key: options[key] for key in known & options.keys()})
            access = plugin.get_access(session.Session(session=http))
            token = Token(access.auth_token, (access.expires - access.issued).total_seconds())
            return Login(token, access.service_catalog.catalog or [], access.role_names)
        except Exception as error:
            raise http.failure("OpenStack", error, [found.get(key, "") for key in _SECRETS]) from None


def _auth_type(found: Mapping[str, str]) -> str:
    named = found.get("auth_type", "password")
    if named not in _BY_SECRET:
        auth_type = "v3token" if named == "token" else named
        if auth_type not in _OTHER_TYPES:
            usable = ", ".join((*_BY_SECRET, *_OTHER_TYPES))
            raise Denied(f"a daemon cannot log in with auth_type {named}; use one of {usable}")
        return auth_type
    if found.get("application_credential_secret"):
        return "v3applicationcredential"
    if not found.get("password"):
        raise Denied("the OpenStack credentials have neither a password nor an application credential")
    return "v3password"


def _options(found: Mapping[str, str], auth_type: str) -> dict[str, str]:
    """Return the options for keystoneauth, with the defaults that OpenStack's own client applies."""
    options = {key.replace("tenant_", "project_"): value for key, value in found.items()} | dict(found)
    options["auth_url"] = f"{found['auth_url'].rstrip('/').removesuffix('/v3')}/v3"
    # Nova needs a project's token. `domain_name` and `domain_id` then stand for the user's and the project's.
    name, id = options.pop("domain_name", ""), options.pop("domain_id", "")
    for kind in ("user", "project"):
        if f"{kind}_domain_name" in options:
            options.pop(f"{kind}_domain_id", None)
        elif f"{kind}_domain_id" not in options:
            if name:
                options[f"{kind}_domain_name"] = name
            else:
                options[f"{kind}_domain_id"] = id or found.get("default_domain", "default")
    unwanted = ["system_scope", "trust_id"]
    if auth_type == "v3applicationcredential":
        unwanted += ["project_id", "project_name"]  # It has its project, and keystone refuses another scope.
    elif not options.keys() & {"project_id", "project_name"}:
        raise Denied("the OpenStack credentials name no project")
    return {key: value for key, value in options.items() if key not in unwanted}
