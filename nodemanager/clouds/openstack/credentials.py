"""Finds OpenStack credentials, in `clouds.yaml` or in the variables that an openrc file sets."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from nodemanager.model.errors import Denied

_FOLDERS = ("~/.config/openstack", "/etc/openstack")


def read(profile: str | None) -> dict[str, str]:
    """Return the credentials as one mapping, with the keys of `clouds.yaml`: `auth_url`, `username`, etc."""
    if profile := profile or os.environ.get("OS_CLOUD"):
        found = _entry("clouds.yaml", "OS_CLIENT_CONFIG_FILE", profile)
        found |= _entry("secure.yaml", "OS_CLIENT_SECURE_FILE", profile)
    else:
        found = {name[3:].lower(): value for name, value in os.environ.items() if name.startswith("OS_")}
    if not found.get("auth_url"):
        where = f"entry {profile} with an auth_url in clouds.yaml" if profile else "OS_CLOUD or OS_AUTH_URL"
        raise Denied(f"found no OpenStack credentials: there is no {where}")
    return found


def _entry(file: str, variable: str, profile: str) -> dict[str, str]:
    named = os.environ.get(variable)
    paths = [Path(named)] if named else [Path(folder, file).expanduser() for folder in _FOLDERS]
    path = next((path for path in paths if os.access(path, os.F_OK)), None)
    if path is None:
        return {}
    try:
        # Every value stays text, so that a password such as 0123 survives.
        entry = yaml.load(path.read_bytes(), yaml.BaseLoader)["clouds"].get(profile, {})
        return {
            key: value for key, value in {**entry, **entry.get("auth", {})}.items() if isinstance(value, str)
        }
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError, KeyError, TypeError, AttributeError):
        raise Denied(f"{path} must be YAML with its entries under `clouds`") from None


def login_request(found: Mapping[str, str]) -> dict[str, Any]:
    """Return the `auth` object of a login to keystone."""
    if secret := found.get("application_credential_secret"):
        credential: dict[str, Any] = {"secret": secret}
        if id := found.get("application_credential_id"):
            credential["id"] = id
        else:
            credential |= {"name": found.get("application_credential_name"), "user": _named(found, "user")}
        return {"identity": {"methods": ["application_credential"], "application_credential": credential}}
    if not found.get("password"):
        raise Denied("the OpenStack credentials have neither a password nor an application credential")
    user = {**_named(found, "user"), "password": found["password"]}
    identity = {"methods": ["password"], "password": {"user": user}}
    return {"identity": identity, "scope": {"project": _named(found, "project")}}


def _named(found: Mapping[str, str], kind: str) -> dict[str, Any]:
    """Identify a user or a project to keystone: by its id, or by its name within a domain."""
    if id := found.get(f"{kind}_id"):
        return {"id": id}
    if not (name := found.get("username" if kind == "user" else "project_name")):
        raise Denied(f"the OpenStack credentials name no {kind}")
    domain = found.get(f"{kind}_domain_name")
    return {
        "name": name,
        "domain": {"name": domain} if domain else {"id": found.get(f"{kind}_domain_id", "default")},
    }
