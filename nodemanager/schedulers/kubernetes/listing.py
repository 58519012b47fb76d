"""The cluster as it was at one read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.snapshot import NodeReport
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.daemons import Daemon
from nodemanager.schedulers.kubernetes.nodes import KubeNode
from nodemanager.schedulers.kubernetes.pod_index import PodIndex


class ClusterListing(NamedTuple):
    """Nodes go by their Kubernetes names here, and not by their VMs'.

    No part is ever changed, and one that is as it was at the read before is the same object.
    """

    read_mono: float
    nodes: Mapping[str, KubeNode]
    """A heartbeat does not count as a change, so a node's `version` may be an earlier one."""
    latest_nodes: Mapping[str, KubeNode]
    """The same nodes with their latest `version`, which a patch needs."""
    pods: PodIndex
    daemons: Sequence[Daemon]
    anti_affinities: AntiAffinities
    reports: Mapping[str, NodeReport]


NOTHING_READ = ClusterListing(0.0, {}, {}, PodIndex(), (), AntiAffinities(), {})
