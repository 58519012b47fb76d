"""Decides what a new node still needs before its startup taint is lifted and user pods may land on it."""

from collections.abc import Iterator, Sequence

from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes.api import Json
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode
from nodemanager.schedulers.kubernetes.nodes import STARTUP_TAINT, KubeNode, drain_patch
from nodemanager.schedulers.kubernetes.pods import Pod


def inspect(
    report: NodeReport,
    node: KubeNode,
    expected: ExpectedNode,
    due: Sequence[Daemon],
    pods: Sequence[Pod],
    awaited: Sequence[Daemon],
) -> NodeReport:
    """Return the report of a starting node, with what the node still waits for.

    Of the DaemonSets that are `due` on it, it waits for the `awaited`. A node that waits for nothing becomes
    a sample of its size.
    """
    awaits = ", ".join(_lacking(node, expected, awaited))
    if not awaits:
        daemons = {daemon.uid for daemon in due}
        expected.learn(node, tuple(pod.profile for pod in pods if pod.per_node and pod.owner not in daemons))
    kept_out = any(not daemon.profile.needs.placement.tolerates(STARTUP_TAINT) for daemon in due)
    unprepared = (kept_out and node.has_startup_taint) or not expected.labels.keys() <= node.labels.keys()
    return report._replace(awaits=awaits, unprepared=unprepared)


def preparation(node: KubeNode, expected: ExpectedNode) -> Json:
    """Return the patch that lets a starting node's remaining DaemonSets in.

    It swaps the startup taint for a cordon, which they all tolerate, and adds the labels that no kubelet may
    set.
    """
    patch = drain_patch(node, DrainState.STARTUP)
    patch["metadata"]["labels"] = expected.labels | node.labels
    return patch


def _lacking(node: KubeNode, expected: ExpectedNode, awaited: Sequence[Daemon]) -> Iterator[str]:
    """Yield a phrase for each thing that the node still waits for."""
    if node.ready != "True" or not node.allocatable:
        yield "a kubelet that is Ready"
    else:
        yield from (f"the end of taint {taint.key}" for taint in node.taints if expected.is_temporary(taint))
    yield from (f"DaemonSet {daemon.id}" for daemon in awaited)
    advertised = dict(node.allocatable)
    yield from (f"{count} {name}" for name, count in expected.extended if advertised.get(name, 0) < count)
