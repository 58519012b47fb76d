"""Has the core's state validated after every event that a daemon in this process handles."""

import itertools

from nodemanager.core import machine
from nodemanager.core.validate import validate

LARGE_FLEET = 100
"""Validating takes time for each node, so above this many it is done after one event in SAMPLE."""
SAMPLE = 500

_handle = machine.handle
_events = itertools.count()


def _handle_and_validate(state, event, now):
    actions = _handle(state, event, now)
    if len(state.nodes) <= LARGE_FLEET or next(_events) % SAMPLE == 0:
        validate(state)
    return actions


def install():
    machine.handle = _handle_and_validate
