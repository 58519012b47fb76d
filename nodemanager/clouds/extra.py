"""`launch.extra`: the operator's additions to a launch request, for all that has no key of its own."""

from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

Extra = dict[str, JsonValue]


def merge(request: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request with `extra` applied as a JSON merge patch (RFC 7396).

    Mappings are merged, null removes a field, and any other value, a list too, replaces the request's.
    """
    merged = dict(request)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            inner = merged.get(key)
            merged[key] = merge(inner if isinstance(inner, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def check(extra: Extra, protected: Mapping[str, str]) -> Extra:
    """Return `extra`, or raise ValueError if it would change or remove a field that the daemon relies on.

    `protected` maps the dotted path of each such field to advice on what to write instead. Letter case is
    ignored, as some clouds ignore it.
    """
    for written in _leaves(extra):
        for path, advice in protected.items():
            ours, theirs = f"{path}.".lower(), f"{written}.".lower()
            if ours.startswith(theirs) or theirs.startswith(ours):
                raise ValueError(f"`{written}` would override the daemon's own `{path}`; {advice}")
    return extra


def _leaves(extra: Mapping[str, JsonValue]) -> list[str]:
    """Return the dotted path of each value that replaces or removes a field."""
    paths = []
    for key, value in extra.items():
        paths += [f"{key}.{inner}" for inner in _leaves(value)] if isinstance(value, dict) else [key]
    return paths
