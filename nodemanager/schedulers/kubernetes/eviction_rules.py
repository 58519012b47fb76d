"""Decides which pods may be evicted from a node. docs/kubernetes.md has the rules as a table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.kubernetes.mappings import changed_keys
from nodemanager.schedulers.kubernetes.nodes import DRAIN_TAINT_KEY, INSIST, KubeNode
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, Labels, Taint
from nodemanager.schedulers.kubernetes.pod_index import NO_PODS, PodIndex, Pods, index_key_of
from nodemanager.schedulers.kubernetes.pods import DO_NOT_DISRUPT, SAFE_TO_EVICT, Pod
from nodemanager.schedulers.kubernetes.surroundings import Budget

_UNDERUSED = Taint(DRAIN_TAINT_KEY, DrainState.UNDERUSED.value, "NoSchedule")


class EvictionRules:
    """The rules, applied to the cluster as it was at one read."""

    def __init__(
        self,
        pods: PodIndex,
        budgets: Iterable[Budget],
        *,
        evicts_lone_replicas: bool,
        evicted: Collection[str] = (),
    ) -> None:
        """`evicted` has the uids of pods whose eviction the index may not show yet."""
        self._pods, self._evicts_lone_replicas, self._evicted = pods, evicts_lone_replicas, set(evicted)
        self._has_spare: dict[str, bool] = {}
        """A cache of whether a controller has two pods that are ready and are not about to end."""
        self._budgets: dict[str, list[Budget]] = defaultdict(list)
        self._selecting: dict[tuple[str, Labels], list[Budget]] = {}
        """A cache of the budgets that select the pods of a namespace that have these labels."""
        for budget in sorted(budgets, key=lambda budget: budget.name):
            self._budgets[budget.pods.namespace].append(budget)

    def why_never_evicted(self, pod: Pod, node: KubeNode) -> str:
        """Return why the pod is not evicted from this node at all, as a clause, or "" if it may be."""
        # The VM goes anyway, so only a pod that nothing would start again is better off staying.
        if node.drain_state is DrainState.INTERRUPTED and pod.restarts and pod.pinned_by != DO_NOT_DISRUPT:
            return ""
        if pod.pinned_by:
            return f"is kept by its annotation {pod.pinned_by}"
        if pod.passed_the_taint:
            return "landed in spite of the node's taint, and so would its successor"
        if INSIST in node.annotations:
            return ""
        risk = pod.eviction_risk
        if pod.profile.namespace == "kube-system" and not pod.safe_to_evict and not self._budgets_of(pod):
            risk = risk or "is in kube-system and has no disruption budget"
        if risk:
            return f"{risk}, so only `nodemanager retire` evicts it"
        return why_not_consolidated(pod) if node.drain_state is DrainState.UNDERUSED else ""

    def why_service_needs(self, pod: Pod, node: KubeNode) -> str:
        """Return why evicting the pod now would leave its service with no ready pod, or else ""."""
        if not pod.restarts or self._has_two_ready(pod.workload):
            return ""
        if node.drain_state is DrainState.INTERRUPTED or INSIST in node.annotations:
            return ""
        if len(self._replicas(pod.workload)) > 1:
            return "is the last ready pod of its controller" if pod.ready else ""
        if self._evicts_lone_replicas or pod.safe_to_evict or self._budgets_of(pod):
            return ""
        return f'is the only replica of its controller, and lacks the annotation {SAFE_TO_EVICT}: "true"'

    def why_budget_refuses(self, pod: Pod) -> str:
        """Return why the Eviction API would refuse the pod at present, or "" if it would not."""
        budgets = self._budgets_of(pod)
        if len(budgets) > 1:
            return f"has two disruption budgets, {budgets[0].name} and {budgets[1].name}"
        if budgets and not budgets[0].disruptions_allowed and (pod.ready or not budgets[0].allows_unready):
            return f"has the disruption budget {budgets[0].name}, which allows no eviction"
        return ""

    def note_eviction(self, pod: Pod) -> None:
        self._evicted.add(pod.uid)
        self._has_spare.pop(pod.workload, None)

    def judged_otherwise_than(self, earlier: "EvictionRules") -> Iterator[Pod]:
        """Yield the pods whose budgets or siblings have changed in a way that may matter."""
        for budget in self._all_budgets() ^ earlier._all_budgets():
            pods = self._pods.placed_under(index_key_of(budget.pods.selector or ()))
            yield from (pod for pod in pods if budget.pods.selects(pod.profile))
        workloads: Iterable[str] = self._pods.by_workload
        if self._evicted == earlier._evicted:
            workloads = changed_keys(earlier._pods.by_workload, self._pods.by_workload)
        for workload in workloads:
            if self._standing(workload) != earlier._standing(workload):
                yield from self._replicas(workload).values()

    def _budgets_of(self, pod: Pod) -> list[Budget]:
        _, namespace, labels = pod.profile
        if not self._budgets.get(namespace):
            return []
        if (namespace, labels) not in self._selecting:
            budgets = self._budgets[namespace]
            self._selecting[namespace, labels] = [each for each in budgets if each.pods.selects(pod.profile)]
        return self._selecting[namespace, labels]

    def _serves(self, pod: Pod) -> bool:
        return pod.ready and pod.is_work and not pod.is_terminating and pod.uid not in self._evicted

    def _replicas(self, workload: str) -> Pods:
        return self._pods.by_workload.get(workload, NO_PODS)

    def _has_two_ready(self, workload: str) -> bool:
        if workload not in self._has_spare:
            serving = filter(self._serves, self._replicas(workload).values())
            self._has_spare[workload] = len(list(islice(serving, 2))) == 2
        return self._has_spare[workload]

    def _standing(self, workload: str) -> tuple[bool, bool]:
        """Return all that the rules take from a pod's siblings."""
        return self._has_two_ready(workload), len(self._replicas(workload)) > 1

    def _all_budgets(self) -> set[Budget]:
        return {budget for budgets in self._budgets.values() for budget in budgets}


def why_not_consolidated(pod: Pod) -> str:
    """Return why a saving is not worth moving this pod, which may be evicted otherwise, or else ""."""
    needs = pod.profile.needs
    if not pod.restarts:
        return "would not be started again"
    if needs.placement.tolerates(_UNDERUSED):
        return "tolerates the node's taint, so its successor could land there again"
    if any(term.topology == HOSTNAME for term in needs.affinity):
        return "must share its node with another pod, which could be placed where there is room for only one"
    return ""
