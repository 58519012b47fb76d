"""One look at the nodes and their pods, and what it says of each node."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.demand import RunningJob
from nodemanager.model.machines import OfferKey, cluster_feature
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.schedulers.kubernetes import gate
from nodemanager.schedulers.kubernetes.api import Api
from nodemanager.schedulers.kubernetes.blueprints import Blueprint, blueprints, offer_of
from nodemanager.schedulers.kubernetes.daemons import Daemon, as_admitted, list_daemons
from nodemanager.schedulers.kubernetes.nodes import NODES, Node, read_node
from nodemanager.schedulers.kubernetes.occupancy import Occupancy, occupancy
from nodemanager.schedulers.kubernetes.pod_watch import PodWatch
from nodemanager.schedulers.kubernetes.pods import Pod, Stage
from nodemanager.schedulers.kubernetes.room import Aversions
from nodemanager.schedulers.kubernetes.settings import label_of
from nodemanager.settings.schema import Settings

BINDINGS_PER_SECOND = 50
"""The stock scheduler's limit. Bindings that it has decided on queue up behind it."""
LONGEST_BACKLOG = 120.0
DOWN_AFTER = 300.0
"""As long as ordinary pods put up with a node that is not ready."""

_LEAVING = (
    DrainState.IDLE,
    DrainState.RETIRING,
    DrainState.LOST,
    DrainState.INTERRUPTED,
    DrainState.TERMINATING,
)
_TAKING_ROOM = (Stage.BOUND, Stage.NOMINATED)


class Look(NamedTuple):
    at: float
    nodes: Mapping[str, Node]
    reports: Mapping[str, NodeReport]
    pods: Mapping[str, Pod]
    residents: Mapping[str, Sequence[Pod]]
    daemons: Sequence[Daemon]
    aversions: Aversions


class Census:
    def __init__(self, api: Api, settings: Settings, bind_wait: float) -> None:
        self._api, self._cluster, self._bind_wait = api, settings.cluster, bind_wait
        self._watch = PodWatch(api)
        self.blueprints = blueprints(settings)
        self.weights: Mapping[OfferKey, int] = {}
        self._offers: dict[str, OfferKey | None] = {}
        """Of our nodes, remembered in case their labels are wiped."""
        self._has_looked = False
        self._aversions = Aversions()
        self._settled_at: dict[str, float] = {}
        self._unready_since: dict[str, float] = {}
        self._occupancies: dict[str, tuple[object, Occupancy]] = {}
        """With what each was worked out from, since few nodes change from one look to the next."""

    def blueprint_of(self, name: str) -> Blueprint | None:
        return self.blueprints.get(key) if (key := self._offers.get(name)) else None

    def running(self) -> list[RunningJob]:
        """On our nodes, at the last look."""
        return [job for name in self._offers for job in self._occupancies[name][1].running]

    def reopening(self, name: str) -> None:
        self._settled_at.pop(name, None)

    def look(self) -> Look:
        nodes = {node.name: node for node in self._api.listing(NODES, read_node)[0]}
        daemons = list_daemons(self._api)
        pods, left_at = self._watch.current()
        self._watch.forget(left_at.keys() - nodes.keys())
        now, residents, unbound = time.monotonic(), defaultdict(list), 0
        for pod in pods.values():
            if pod.stage in _TAKING_ROOM:
                residents[pod.node].append(pod)
            elif pod.stage is Stage.UNSCHEDULABLE or pod.stage is Stage.UNTRIED:
                unbound += 1
        self._remember(nodes, unbound, now)
        settled = [name for name, at in self._settled_at.items() if at <= now]
        seem_empty = [name for name in settled if not any(pod.is_work for pod in residents[name])]
        for name, found in self._watch.afresh(seem_empty).items():
            residents[name] = [pod for pod in found if pod.stage is Stage.BOUND]
        daemons = as_admitted(daemons, (p for group in residents.values() for p in group if p.per_node))
        self._note_aversions(pods, daemons)
        reports = {
            name: self._report(node, residents[name], daemons, now)._replace(last_busy=left_at.get(name, 0.0))
            for name, node in nodes.items()
        }
        return Look(now, nodes, reports, pods, residents, daemons, self._aversions)

    def _remember(self, nodes: Mapping[str, Node], unbound: int, now: float) -> None:
        label, _ = label_of(cluster_feature(self._cluster))
        known, self._offers = self._offers, {}
        for name, node in nodes.items():
            if name in known or node.labels.get(label) == self._cluster:
                self._offers[name] = known.get(name) or offer_of(node, self.blueprints)
                skipped_the_gate = (
                    self._has_looked and name not in known and node.drain_state is DrainState.OPEN
                )
                if skipped_the_gate and (blueprint := self.blueprint_of(name)):
                    blueprint.learn(node, ())
        self._has_looked = True
        settled_at = now + self._bind_wait + min(unbound / BINDINGS_PER_SECOND, LONGEST_BACKLOG)
        leaving = (name for name, node in nodes.items() if node.drain_state in _LEAVING)
        self._settled_at = {name: self._settled_at.get(name, settled_at) for name in leaving}
        unready = (name for name, node in nodes.items() if node.ready != "True")
        self._unready_since = {name: self._unready_since.get(name, now) for name in unready}
        self._occupancies = {name: known for name, known in self._occupancies.items() if name in nodes}
        for blueprint in self.blueprints.values():
            blueprint.follow(nodes)

    def _note_aversions(self, pods: Mapping[str, Pod], daemons: Sequence[Daemon]) -> None:
        groups = {pod.tenant.needs.repels for pod in pods.values() if pod.stage is not Stage.ENDED}
        groups |= {daemon.tenant.needs.repels for daemon in daemons}
        if (terms := frozenset(term for group in groups for term in group)) != self._aversions.terms:
            self._aversions = Aversions(terms)

    def _report(self, node: Node, pods: list[Pod], daemons: Sequence[Daemon], now: float) -> NodeReport:
        name, drain_state, key = node.name, node.drain_state, self._offers.get(node.name)
        blueprint = self.blueprint_of(name)
        inputs = node.version, pods, daemons, self._aversions
        if (known := self._occupancies.get(name)) is None or known[0] != inputs:
            known = self._occupancies[name] = (
                inputs,
                occupancy(node, blueprint, pods, daemons, self._aversions),
            )
        machine, free, due, _, deadlines = known[1]
        unix_time = time.time()
        down = (
            drain_state is not DrainState.STARTUP
            and now - self._unready_since.get(name, math.inf) > DOWN_AFTER
        )
        report = NodeReport(
            name,
            machine,
            free,
            drain_state,
            reason="it is cordoned"
            if drain_state is DrainState.EXTERNAL
            else "it is not Ready"
            if down
            else "",
            dynamic=name in self._offers or name.startswith(f"{self._cluster}-"),
            ours=name in self._offers,
            busy=any(deadline > unix_time for deadline in deadlines),
            completing=any(deadline <= unix_time for deadline in deadlines),
            down=down and drain_state is not DrainState.EXTERNAL,
            responding=node.ready != "Unknown",
            held_until=node.held_until,
            weight=self.weights.get(key, 1) if key else 1,
            address=name,
            recently_drained=self._settled_at.get(name, now) > now,
            evictable=True,
        )
        return (
            gate.inspect(report, node, blueprint, due, pods)
            if blueprint and drain_state is DrainState.STARTUP
            else report
        )
