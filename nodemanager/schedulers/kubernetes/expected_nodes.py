"""Predicts the node that each offer would become.

The prediction comes from the configuration at first, and then from the last real nodes of that offer.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import SPOT_FEATURE, Machine, OfferKey, size_feature
from nodemanager.schedulers.kubernetes.amounts import CPU, DISK, MEMORY, PODS, Amounts, frozen
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities, free_resources, holds
from nodemanager.schedulers.kubernetes.daemons import Daemon, daemons_on
from nodemanager.schedulers.kubernetes.needs import PodProfile, read_profile
from nodemanager.schedulers.kubernetes.nodes import VM_LABEL, KubeNode
from nodemanager.schedulers.kubernetes.numa import NumaNodes, numa_nodes_of
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, ZONE, Taint, Traits
from nodemanager.schedulers.kubernetes.samples import Sample, Samples
from nodemanager.schedulers.kubernetes.settings import label_of
from nodemanager.settings.schema import Pool, Settings

POOL_LABEL = "nodemanager/pool"
SET_BY_KUBELET = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}

UNNAMED = "a new node"
_PLENTY = 1 << 60
_STORED = TypeAdapter(Samples)
_EMPTY_POD = read_profile({"spec": {"containers": []}}, "", placed=True)
_TEMPORARY = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
"""Key prefixes of the taints that another component sets on a new node and soon removes."""


class ExpectedNode:
    """The node that one offer is expected to become."""

    def __init__(self, settings: Settings, key: OfferKey) -> None:
        self.key = key
        pool = settings.pools[key.pool]
        self._pool, self._size, self._kubelet = pool, pool.sizes[key.size], pool.kubelet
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
        self._configured = Sample({**SET_BY_KUBELET, **self.labels}, self.taints, frozen(allocatable))
        self._samples = Samples()
        self._last_inputs: object = None
        self._last_machines: dict[str, Machine] = {}
        self._fact_key = f"kubernetes/size/{key.pool}/{key.size}/{'spot' if key.spot else 'on_demand'}"

    def is_temporary(self, taint: Taint) -> bool:
        """Return whether another component will remove this taint from a new node."""
        known = taint.key.startswith(_TEMPORARY) or taint.key.endswith("/agent-not-ready")
        return (known and taint not in self.taints) or taint.key in self._kubelet.startup_taints

    def features_in(self, labels: Mapping[str, str]) -> frozenset[str]:
        """Return the offer's features whose label is present. The kubelet may have set another value."""
        return frozenset(feature for feature in self.features if label_of(feature)[0] in labels)

    def numa(self, allocatable: Amounts) -> NumaNodes | None:
        return numa_nodes_of(self._size, self._kubelet, dict(allocatable).get(CPU, 0))

    def learn(self, node: KubeNode, static_pods: Sequence[PodProfile]) -> None:
        """Take a sample of a node that has just finished starting up, and that nobody has edited yet."""
        labels = {
            key: value
            for key, value in node.labels.items()
            if key not in (HOSTNAME, VM_LABEL) and not (self.zones and key.endswith("/zone"))
        }
        requests = frozen(sum((Counter(dict(pod.needs.requests)) for pod in static_pods), Counter[str]()))
        ports = tuple(sorted({port for pod in static_pods for port in pod.needs.ports}))
        self._samples.add(Sample(labels, node.taints, node.allocatable, requests, ports, node.name, node.uid))

    def follow(self, nodes: Mapping[str, KubeNode]) -> None:
        self._samples.follow(nodes, self.taints)

    def may_retry(self) -> bool:
        return self._samples.may_retry()

    def retry_for(
        self, waiting: Iterable[JobComponent], daemons: Sequence[Daemon], anti_affinities: AntiAffinities
    ) -> None:
        """Go back to the configuration if only what was learned keeps one of these pods off the size.

        The sampled nodes may have been faulty, and no VM would ever be bought to show that.
        """
        configured = self._machines(self._configured, daemons, anti_affinities)[""]
        learned = self.machines(daemons, anti_affinities)[""]
        if any(not _fits(each, learned) and _fits(each, configured) for each in waiting):
            self._samples.retry()

    def facts(self) -> dict[str, Any]:
        """Return what has been learned, for the journal."""
        if not self._samples.nodes:
            return {}
        samples = _STORED.dump_python(self._samples, mode="json")
        return {self._fact_key: {"of": self._definition, "samples": samples}}

    def recall(self, facts: Mapping[str, Any]) -> None:
        """Take back what `facts` returned, unless it is damaged or the size or its image has been edited."""
        with suppress(LookupError, TypeError, ValueError):
            if facts[self._fact_key]["of"] == self._definition:
                self._samples = _STORED.validate_python(facts[self._fact_key]["samples"])

    @cached_property
    def _definition(self) -> str:
        parts = [self._pool.makeup(), self._configured.labels, self._configured.allocatable]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def machines(self, daemons: Sequence[Daemon], anti_affinities: AntiAffinities) -> dict[str, Machine]:
        """Return this offer's entry of `Snapshot.machines`: the node's capacity after its DaemonSets."""
        inputs = list(self._samples.nodes), daemons, anti_affinities
        if inputs != self._last_inputs:
            sample = self._samples.consensus(self._configured)
            self._last_inputs, self._last_machines = inputs, self._machines(sample, daemons, anti_affinities)
        return self._last_machines

    def _machines(
        self, sample: Sample, daemons: Sequence[Daemon], anti_affinities: AntiAffinities
    ) -> dict[str, Machine]:
        labels, taints, allocatable = sample.labels, sample.taints, sample.allocatable
        static = _EMPTY_POD.needs._replace(
            requests=sample.static_requests, ports=frozenset(sample.static_ports)
        )
        static_pods = [_EMPTY_POD._replace(needs=static)] if sample.static_requests else []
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


def _fits(component: JobComponent, machine: Machine) -> bool:
    return holds(machine.capacity, component.per_node) and not (component.rule and component.rule(machine))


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
