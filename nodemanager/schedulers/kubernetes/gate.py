"""What a new node needs before user pods may land on it."""

from collections.abc import Iterator, Sequence

from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.blueprints import Blueprint
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.nodes import GATE, Node, marking
from nodemanager.schedulers.kubernetes.pods import Pod


def inspect(
    report: NodeReport, node: Node, blueprint: Blueprint, due: Sequence[Daemon], pods: Sequence[Pod]
) -> NodeReport:
    """A node that lacks nothing becomes the specimen of its size."""
    awaits = ", ".join(_lacking(node, blueprint, due, pods))
    if not awaits:
        daemons = {daemon.uid for daemon in due}
        blueprint.learn(node, tuple(pod.tenant for pod in pods if pod.per_node and pod.owner not in daemons))
    shut_out = any(not daemon.tenant.needs.placement.tolerates(GATE) for daemon in due)
    unprepared = (shut_out and node.has_gate_taint) or not blueprint.labels.keys() <= node.labels.keys()
    return report._replace(awaits=awaits, unprepared=unprepared)


def preparation(node: Node, blueprint: Blueprint) -> Json:
    """Lets in the DaemonSets that do not tolerate the gate, or select a label which no kubelet may set."""
    patch = marking(node, DrainState.STARTUP)
    patch["metadata"]["labels"] = blueprint.labels | node.labels
    return patch


def _lacking(node: Node, blueprint: Blueprint, due: Sequence[Daemon], pods: Sequence[Pod]) -> Iterator[str]:
    if node.ready != "True" or not node.allocatable:
        yield "a kubelet that is Ready"
    else:
        yield from (f"the end of taint {taint.key}" for taint in node.taints if blueprint.is_passing(taint))
    ready = {pod.owner for pod in pods if pod.ready}
    yield from (f"DaemonSet {daemon.id}" for daemon in due if daemon.awaited and daemon.uid not in ready)
    advertised = dict(node.allocatable)
    yield from (f"{count} {name}" for name, count in blueprint.extended if advertised.get(name, 0) < count)
