"""Works out a node's capacity after its per-node pods, and what its other pods leave free of that."""

from collections.abc import Sequence
from typing import NamedTuple

from nodemanager.model.machines import Machine, Resources
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, free_resources
from nodemanager.schedulers.kubernetes.daemons import Daemon, daemons_on
from nodemanager.schedulers.kubernetes.expected_nodes import ExpectedNode, features_of
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.placement import Traits
from nodemanager.schedulers.kubernetes.pods import Pod


class Occupancy(NamedTuple):
    """A node's capacity, its free resources, and when its pods end."""

    machine: Machine
    free: Resources
    due: Sequence[Daemon]
    """The DaemonSets that a node of ours should run. One whose pod is still to come is charged already."""
    deadlines: frozenset[float]
    """When each running pod's grace period ends; infinite for a pod that is not being deleted."""


def occupancy(
    node: KubeNode,
    expected: ExpectedNode | None,
    pods: Sequence[Pod],
    daemons: Sequence[Daemon],
    anti_affinities: AntiAffinities,
) -> Occupancy:
    if expected:
        # Labels that it lacks are about to be repaired, and buying another node meanwhile would be churn.
        traits = Traits(node.name, frozenset((expected.labels | node.labels).items()), node.taints)
        lasting = tuple(taint for taint in traits.taints if not expected.is_temporary(taint))
        due = daemons_on(traits._replace(taints=lasting), daemons)
        features, numa = expected.features_in(node.labels), expected.numa(node.allocatable)
    else:
        traits = Traits(node.name, frozenset(node.labels.items()), node.taints)
        due, features, numa = [], features_of(node.labels), None
    pods = sorted(pods, key=lambda pod: (pod.started_at, -pod.priority, pod.created_at, pod.id))
    owners = {pod.owner for pod in pods}
    per_node = [pod.profile for pod in pods if pod.per_node]
    per_node += [daemon.profile for daemon in due if daemon.uid not in owners]
    profiles = per_node + [pod.profile for pod in pods if not pod.per_node]
    capacity, free = (
        free_resources(node.allocatable, numa, group, anti_affinities) for group in (per_node, profiles)
    )
    machine = Machine(capacity, features=features, traits=traits)
    return Occupancy(machine, free, due, frozenset(pod.grace_ends_at for pod in pods if pod.is_work))
