"""Mappings that are replaced and never changed, so that other threads may keep reading an earlier one.

What is unchanged stays the same object, be it one value or the whole mapping. So identity tells what to redo.
"""

from collections.abc import Mapping
from itertools import compress, filterfalse
from operator import is_not
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def updated(before: Mapping[K, V], changes: Mapping[K, V | None]) -> Mapping[K, V]:
    """Return the mapping with these changes, in which None removes a key."""
    differing = {key: value for key, value in changes.items() if value != before.get(key)}
    if not differing:
        return before
    after = dict(before)
    for key, value in differing.items():
        if value is None:
            del after[key]
        else:
            after[key] = value
    return after


def replacing_all(before: Mapping[K, V], wanted: Mapping[K, V | None]) -> dict[K, V | None]:
    """Return the changes that turn one mapping into another."""
    return {**dict.fromkeys(before), **wanted}


def changed_keys(before: Mapping[K, object], after: Mapping[K, object]) -> list[K]:
    """Return the keys that have come, gone, or got another object as their value."""
    if before is after:
        return []
    changed = list(compress(after, map(is_not, map(before.get, after), after.values())))
    come = sum(key not in before for key in changed)
    if len(before) + come > len(after):
        changed += filterfalse(after.__contains__, before)
    return changed
