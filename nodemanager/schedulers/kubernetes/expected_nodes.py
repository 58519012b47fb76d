"""Predicts the node that each offer would become.

The prediction comes from the configuration at first, and then from the last real node of that offer to finish
starting up.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.machines import SPOT_FEATURE, Machine, OfferKey, size_feature
from nodemanager.schedulers.kubernetes.amounts import CPU, DISK, MEMORY, PODS, Amounts, frozen
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, free_resources
from nodemanager.schedulers.kubernetes.daemons import Daemon, daemons_on
from nodemanager.schedulers.kubernetes.needs import PodProfile
from nodemanager.schedulers.kubernetes.nodes import VM_LABEL, KubeNode
from nodemanager.schedulers.kubernetes.numa import NumaNodes, numa_nodes_of
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, ZONE, Taint, Traits
from nodemanager.schedulers.kubernetes.settings import label_of
from nodemanager.settings.schema import Pool, Settings

POOL_LABEL = "nodemanager/pool"
SET_BY_KUBELET = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}

UNNAMED = "a new node"
_PLENTY = 1 << 60
_TEMPORARY = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
"""Key prefixes of the taints that another component sets on a new node and soon removes."""


class _Sample(NamedTuple):
    """The labels, taints and resources of a new node. `name` is the real node they came from, if any."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Amounts
    static_pods: tuple[PodProfile, ...] = ()


class ExpectedNode:
    """The node that one offer is expected to become."""

    def __init__(self, settings: Settings, key: OfferKey) -> None:
        self.key = key
        pool = settings.pools[key.pool]
        self._size, self._kubelet = pool.sizes[key.size], pool.kubelet
        self.features = settings.features_of(key)
        self.labels = {
            "node.kubernetes.io/instance-type": key.size,
            **dict(map(label_of, sorted(self.features))),
            POOL_LABEL: key.pool,
        }
        self.taints = tuple(map(Taint.parse, pool.kubelet.taints))
        self.extended = frozen({pool.kubelet.gpu_resource: self._size.gpus, **self._size.extended_resources})
        self.zones = {} if ZONE in self.labels else zone_labels(pool)
        self._cloud_zones = pool.launch.zone_names()
        allocatable = {
            CPU: round((self._size.cpus - self._size.reserved_cpus) * 1000),
            MEMORY: int(self._size.memory * pool.policy.memory_scaling) << 20,
            PODS: pool.kubelet.max_pods,
            DISK: self._size.scratch << 20 or _PLENTY,
            **dict(self.extended),
        }
        self._sample = _Sample("", {**SET_BY_KUBELET, **self.labels}, self.taints, frozen(allocatable))

    def is_temporary(self, taint: Taint) -> bool:
        """Return whether another component will remove this taint from a new node."""
        known = taint.key.startswith(_TEMPORARY) or taint.key.endswith("/agent-not-ready")
        return (known and taint not in self.taints) or taint.key in self._kubelet.startup_taints

    def features_in(self, labels: Mapping[str, str]) -> frozenset[str]:
        """Return the offer's features whose label is present. The kubelet may have set another value."""
        return frozenset(feature for feature in self.features if label_of(feature)[0] in labels)

    def numa(self, allocatable: Amounts) -> NumaNodes | None:
        return numa_nodes_of(self._size, self._kubelet, dict(allocatable).get(CPU, 0))

    def learn(self, node: KubeNode, static_pods: tuple[PodProfile, ...]) -> None:
        """Take a node that has just finished starting up, and that nobody has edited yet, as the sample.

        If a pod does not fit the node that was bought for it, it then no longer fits that size.
        """
        labels = {
            key: value
            for key, value in node.labels.items()
            if key not in (HOSTNAME, VM_LABEL)
            and value != node.name
            and not (self.zones and key.endswith("/zone"))
        }
        self._sample = _Sample(node.name, self.labels | labels, node.taints, node.allocatable, static_pods)

    def follow(self, nodes: Mapping[str, KubeNode]) -> None:
        """Update the sample from its node: drop taints that proved temporary, and add late resources."""
        sample = self._sample
        if node := nodes.get(sample.name):
            kept = tuple(taint for taint in sample.taints if taint in node.taints or taint in self.taints)
            most = Counter(dict(sample.allocatable)) | Counter(dict(node.allocatable))
            self._sample = sample._replace(taints=kept, allocatable=frozen(most))

    def machines(self, daemons: Sequence[Daemon], anti_affinities: AntiAffinities) -> dict[str, Machine]:
        """Return this offer's entry of `Snapshot.machines`: the node's capacity after its DaemonSets."""
        _, labels, taints, allocatable, static_pods = self._sample
        pairs = frozenset({**labels, HOSTNAME: UNNAMED}.items())
        traits = Traits(UNNAMED, pairs, taints, tuple(self.zones.values()))
        profiles = [*static_pods, *(daemon.profile for daemon in daemons_on(traits, daemons))]
        capacity = free_resources(allocatable, self.numa(allocatable), profiles, anti_affinities)
        anywhere = Machine(capacity, features=self.features, traits=traits)
        zoned = {
            z: anywhere._replace(traits=traits._replace(zones=(name,))) for z, name in self.zones.items()
        }
        if zoned:
            unlabelled = anywhere._replace(traits=traits._replace(zones=()))
            zoned = dict.fromkeys(self._cloud_zones, unlabelled) | zoned
        return {**zoned, "": anywhere}


def zone_labels(pool: Pool) -> dict[str, str]:
    """Return the zone label for each of the pool's zones or subnets, where it is known.

    A subnet's id or a zone's bare number is not a label, so those need `kubelet.zones`.
    """
    names = [name for name in pool.launch.zone_names() if name]
    own = {name: name for name in names if not name.startswith("subnet-") and not name.isdigit()}
    return own | {name: label for name, label in pool.kubelet.zones.items() if name in names}


def expected_nodes(settings: Settings) -> dict[OfferKey, ExpectedNode]:
    keys = (
        OfferKey(name, size, market == "spot")
        for name, pool in settings.pools.items()
        for size in pool.sizes
        for market in pool.markets
    )
    return {key: ExpectedNode(settings, key) for key in keys}


def offer_of(node: KubeNode, known: Mapping[OfferKey, ExpectedNode]) -> OfferKey | None:
    """Return the offer that a node was bought as, judging by its labels.

    A node whose labels were wiped gets its features back but not its pool's name, so then the features
    decide.
    """
    features, pool = features_of(node.labels), node.labels.get(POOL_LABEL)
    size = node.labels.get(label_of(size_feature(""))[0], "")
    if pool is not None:
        return OfferKey(pool, size, SPOT_FEATURE in features)
    fitting = [each for each in known.values() if each.features <= features]
    return max(fitting, key=lambda each: len(each.features)).key if fitting else None


def features_of(labels: Mapping[str, str]) -> frozenset[str]:
    return frozenset([*map("=".join, labels.items()), *(k for k, value in labels.items() if value == "true")])
