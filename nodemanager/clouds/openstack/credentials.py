"""Finds OpenStack credentials, in `clouds.yaml` or in the variables that an openrc file sets."""

import os
from collections.abc import Mapping
from pathlib import Path

import yaml

from nodemanager.clouds.tls import Tls
from nodemanager.model.errors import Denied

_FOLDERS = ("~/.config/openstack", "/etc/openstack")
_SUFFIXES = ("yaml", "yml")


class _TextLoader(yaml.SafeLoader):
    """A loader that knows `null` and `<<` and leaves the rest as text, so that a password 0123 survives."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read(profile: str | None) -> dict[str, str]:
    """Return the credentials as one mapping, with the keys of `clouds.yaml`: `auth_url`, `username`, etc."""
    if profile := profile or os.environ.get("OS_CLOUD"):
        found = _entry("clouds", "OS_CLIENT_CONFIG_FILE", profile)
        found |= _entry("secure", "OS_CLIENT_SECURE_FILE", profile)
    else:
        found = {name[3:].lower(): value for name, value in os.environ.items() if name.startswith("OS_")}
    if not found.get("auth_url"):
        where = f"entry {profile} with an auth_url in clouds.yaml" if profile else "OS_CLOUD or OS_AUTH_URL"
        raise Denied(f"found no OpenStack credentials: there is no {where}")
    if not found["auth_url"].lower().startswith(("https://", "http://")):
        raise Denied("write OpenStack's auth_url with https:// or http://")
    return {key: value for key, value in found.items() if value}


def tls(found: Mapping[str, str]) -> Tls:
    is_insecure = found.get("insecure", "").lower() in ("true", "yes", "1")
    verify = found.get("verify", "").lower() not in ("false", "no", "0") and not is_insecure
    ca_file, cert_file, key_file = (
        os.path.expanduser(found[key]) if key in found else None  # noqa: PTH111  It never raises.
        for key in ("cacert", "cert", "key")
    )
    return Tls(ca_file, verify, cert_file, key_file)


def _entry(stem: str, variable: str, profile: str) -> dict[str, str]:
    named = os.environ.get(variable)
    usual = (Path(folder, f"{stem}.{suffix}").expanduser() for suffix in _SUFFIXES for folder in _FOLDERS)
    paths = [Path(named)] if named else usual
    path = next((path for path in paths if os.access(path, os.F_OK)), None)
    if path is None:
        return {}
    try:
        entry = yaml.load(path.read_bytes(), _TextLoader)["clouds"].get(profile, {})
        return {
            key: value
            for key, value in {**entry, **(entry.get("auth") or {})}.items()
            if isinstance(value, str)
        }
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold the password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Denied(f"{path} is not valid YAML at line {line}") from None
    except (yaml.YAMLError, ValueError, RecursionError, KeyError, TypeError, AttributeError):
        raise Denied(f"{path} must be YAML with its entries under `clouds`") from None
