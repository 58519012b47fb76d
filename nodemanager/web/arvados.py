"""Builds `/status.json` with the keys of Arvados Node Manager, so that a site's monitoring keeps working."""

from collections import Counter

from nodemanager import __version__
from nodemanager.core.view import NodeView, View
from nodemanager.model.caps import CapKind
from nodemanager.model.fleet import Cause
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.node.states import NodeState
from nodemanager.reports import Report

_STATES = {
    NodeState.REQUESTED: "unpaired",
    NodeState.BOOTING: "unpaired",
    NodeState.IDLE: "idle",
    NodeState.BUSY: "busy",
    NodeState.LOST: "down",
    NodeState.DRAINED: "down",
    NodeState.UNKNOWN: "down",
    NodeState.DRAINING: "shutdown",
    NodeState.TERMINATING: "shutdown",
}
_FAILURES = (Cause.BOOT_FAILED, Cause.UNHEALTHY, Cause.STUCK_COMPLETING)
_ERRORS = {
    "list_nodes_errors": "list_errors",
    "create_node_errors": "launch_errors",
    "destroy_node_errors": "terminate_errors",
}


def arvados_status(view: View) -> Report:
    states, limit = Counter(map(_state, view.nodes)), view.settings.limits.max_nodes
    errors = {theirs: view.counts.get(ours, 0) for theirs, ours in _ERRORS.items()}
    at_quota = any(cap.kind is CapKind.QUOTA for cap in view.caps)
    served = (each for each in view.wishlist.results if each.verdict.kind is not Verdict.BLOCKED)
    return {
        "Version": __version__,
        "config_max_nodes": limit,
        "node_quota": min(limit, len(view.nodes)) if at_quota else limit,
        "nodes_wish": len({name for each in served for name in each.verdict.nodes}),
        "idle_times": {
            each.node.name: int(view.at - each.idle_since) if each.idle_since else 0
            for each in view.nodes
            if each.node.report
        },
        **{f"nodes_{state}": states[state] for state in dict.fromkeys([*_STATES.values(), "fail"])},
        **errors,
        "cloud_errors": sum(errors.values()),
        "boot_failures": view.counts.get("boot_failures", 0),
        # An exception in an actor ends the process, so a daemon that answers has had none.
        "actor_exceptions": 0,
    }


def _state(each: NodeView) -> str:
    failed = each.node.shutdown and each.node.shutdown.cause in _FAILURES
    return "fail" if failed and each.state is NodeState.DRAINING else _STATES[each.state]
