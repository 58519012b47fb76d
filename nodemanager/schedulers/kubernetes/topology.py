"""Implements the planner's `Topology` and `Domains` for pods. The rules are in domains.py."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nodemanager.model.demand import Job
from nodemanager.model.machines import Machine, Resources
from nodemanager.model.snapshot import DrainState
from nodemanager.model.topology import Choices
from nodemanager.schedulers.kubernetes.capacity import AntiAffinities
from nodemanager.schedulers.kubernetes.domains import (
    DomainRules,
    ExistingHosts,
    NewNodeRule,
    depends_on_other_nodes,
)
from nodemanager.schedulers.kubernetes.expected_nodes import UNNAMED
from nodemanager.schedulers.kubernetes.followers import Followers, satisfies
from nodemanager.schedulers.kubernetes.listing import NOTHING_READ, ClusterListing
from nodemanager.schedulers.kubernetes.mappings import changed_keys, updated
from nodemanager.schedulers.kubernetes.needs import PodProfile
from nodemanager.schedulers.kubernetes.nodes import CORDON_TAINT, KubeNode
from nodemanager.schedulers.kubernetes.placement import Traits
from nodemanager.schedulers.kubernetes.pod_counts import Host, PlacedPod, PodCounts, traits_of


@dataclass(frozen=True, eq=False)
class PodTopology:
    """Where the pods were at one read."""

    listing: ClusterListing = NOTHING_READ
    hosts: ExistingHosts = field(default_factory=lambda: ExistingHosts({}))

    def after(self, listing: ClusterListing) -> "PodTopology":
        """Return the topology of a later listing, or this one if it still holds."""
        last, nodes = self.listing, listing.nodes
        changes = {
            name: _host(nodes[name]) if name in nodes else None for name in changed_keys(last.nodes, nodes)
        }
        hosts = updated(self.hosts.by_name, changes)
        if hosts is not self.hosts.by_name:
            return PodTopology(listing, ExistingHosts(hosts))
        has_same_rules = listing.daemons is last.daemons and listing.anti_affinities is last.anti_affinities
        if has_same_rules and nodes is last.nodes and listing.pods is last.pods:
            return self
        return PodTopology(listing, self.hosts)

    def domains(self, waiting: Iterable[Job], booting: Mapping[str, Machine]) -> "PodDomains | None":
        waiting, pods = list(waiting), self.listing.pods.by_id
        profiles = {job.id: pods[job.id].profile for job in waiting}
        # Like pods share one profile, and its identity is far cheaper to hash than its value.
        distinct = {id(profile): profile for profile in profiles.values()}
        dependent = {
            key
            for key, profile in distinct.items()
            if depends_on_other_nodes(profile, self.listing.anti_affinities)
        }
        if not dependent:
            return None
        constrained = {job_id for job_id, profile in profiles.items() if id(profile) in dependent}
        return PodDomains(self, waiting, profiles, constrained, booting)


class PodDomains:
    """The pods in each domain during one plan."""

    def __init__(
        self,
        topology: PodTopology,
        waiting: Sequence[Job],
        profiles: Mapping[str, PodProfile],
        constrained: set[str],
        booting: Mapping[str, Machine],
    ) -> None:
        self._topology, self._profiles, self._constrained = topology, profiles, constrained
        anti_affinities = topology.listing.anti_affinities
        self._followers = Followers(waiting, self._profiles, anti_affinities.namespaces)
        self.queue: Sequence[Job] = self._followers.in_order()
        ready = [job for job in waiting if not job.not_ready]
        self._likenesses = _number_alike(waiting, self._profiles, anti_affinities)
        self._unplaced = Counter(self._likenesses[job.id] for job in ready)
        self._counts = PodCounts(topology.listing.pods, topology.hosts.by_name, {job.id for job in ready})
        self._rules = DomainRules(topology.hosts, self._counts, anti_affinities)
        self._new_hosts: dict[str, Host] = {}
        for name, machine in booting.items():
            self.add_node(name, machine)

    def is_constrained(self, job: Job) -> bool:
        return job.id in self._constrained or bool(self._followers.on_same_node(job))

    def likeness(self, job: Job) -> int:
        return self._likenesses[job.id]

    def add_node(self, name: str, machine: Machine) -> None:
        self._rules.new_hosts.append(self._host_of(name, machine))

    def add_job(self, job: Job, name: str, machine: Machine) -> None:
        self._unplaced[self.likeness(job)] -= 1
        self._counts.planned.add(PlacedPod(job.id, self._profiles[job.id], self._host_of(name, machine)))

    def choices(self, job: Job, could_buy: Sequence[Machine] = ()) -> Choices:
        profile, rules = self._profiles[job.id], self._rules
        new_hosts = [Host.expected(UNNAMED, traits_of(machine)) for machine in could_buy]
        limits = [*rules.spread_limits(profile, new_hosts), *rules.anti_affinity_limits(profile)]
        near = rules.affinity_limits(profile)
        limits_when_new = limits if self._is_near_a_daemon(profile) else limits + near
        limits = limits + near

        def accepts(name: str, machine: Machine) -> bool:
            host = self._host_of(name, machine)
            is_new = host.traits.name == UNNAMED
            return all(limit.allows(host) for limit in (limits_when_new if is_new else limits))

        def is_full(name: str, machine: Machine) -> bool:
            return any(limit.is_exceeded_on(self._host_of(name, machine)) for limit in limits)

        [component] = job.shape
        tests = tuple(test for limit in limits_when_new for test in limit.for_new_node())
        per_node = component.per_node
        for follower in self._followers.on_same_node(job):
            per_node = _plus(per_node, follower.shape[0].per_node)
        component = component._replace(per_node=per_node, rule=NewNodeRule(component.rule, tests))
        copies = rules.most_on_one_vm(profile, max(self._unplaced[self.likeness(job)], 1), new_hosts)
        return Choices(accepts, is_full, job._replace(shape=(component,), copies=copies))

    def _is_near_a_daemon(self, profile: PodProfile) -> bool:
        """Return whether the pod's affinity selects a DaemonSet's pods, one of which a new node will have."""
        listing, terms = self._topology.listing, profile.needs.affinity
        namespaces = listing.anti_affinities.namespaces
        return bool(terms) and any(satisfies(each.profile, terms, namespaces) for each in listing.daemons)

    def _host_of(self, name: str, machine: Machine) -> Host:
        traits = traits_of(machine)
        if traits.name != UNNAMED:
            return self._topology.hosts.by_name[traits.name]
        if name not in self._new_hosts:
            self._new_hosts[name] = Host.expected(name, traits)
        return self._new_hosts[name]


def _number_alike(
    jobs: Sequence[Job], profiles: Mapping[str, PodProfile], anti_affinities: AntiAffinities
) -> dict[str, int]:
    """Give one number to the jobs that have the same choices. A StatefulSet's pods differ in a label."""
    numbers: dict[Hashable, int] = {}
    found = {}
    for job in jobs:
        profile = profiles[job.id]
        needs, namespace, labels = profile
        terms = (*needs.affinity, *(spread.term for spread in needs.spreads))
        selected = tuple(term.matches(namespace, dict(labels), anti_affinities.namespaces) for term in terms)
        likeness = job.shape, needs, selected, anti_affinities.matching(profile)
        found[job.id] = numbers.setdefault(likeness, len(numbers))
    return found


def _host(node: KubeNode) -> Host:
    taints = (*node.taints, CORDON_TAINT) if node.drain_state is DrainState.EXTERNAL else node.taints
    return Host(node.labels, Traits(node.name, frozenset(node.labels.items()), taints))


def _plus(first: Resources, second: Resources) -> Resources:
    devices = Counter(dict(first.devices)) + Counter(dict(second.devices))
    return first._replace(
        cpus=first.cpus + second.cpus,
        memory_mib=first.memory_mib + second.memory_mib,
        devices=tuple(sorted(devices.items())),
    )
