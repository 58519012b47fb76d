"""Prints the table in docs/kubernetes.md: what a day of services costs, with and without consolidation.

    python -m benchmarks.services [--seeds 3]

The real actors serve the modelled Kubernetes. Each service follows its own daily curve, with noise and
bursts, through a HorizontalPodAutoscaler's default rules. The lower bound buys, at every moment, fractions of
VMs that hold exactly the pods' total CPUs and memory, with no time to boot.
"""

import argparse
import itertools
import logging
import math
from collections import Counter, deque
from random import Random
from statistics import mean
from typing import NamedTuple

from benchmarks.cost import print_header, print_row
from nodemanager import configuration
from nodemanager.simulator.world import World

DAY_S = 86400
STEP_S = 60
STABILIZATION_STEPS = 5
"""A HorizontalPodAutoscaler scales down only to the highest of its last five minutes' recommendations."""
TOLERANCE = 0.1
CLUSTERS = {"small": 4, "medium": 12, "large": 36}
"""The number of services in each."""
POD_SIZES = ((0.25, 512), (0.5, 1024), (0.5, 2048), (1, 2048), (1, 4096), (2, 4096), (2, 12288))
FAMILIES = {"compute": (2, 0.0425), "general": (4, 0.048), "memory": (8, 0.063)}
"""GiB for each CPU, and the price of a CPU with its memory: those of EC2's c5, m5 and r5 in us-east-1."""
SIZES = {
    f"{family}-{cpus}": {"cpus": cpus, "memory": f"{gib * cpus}GiB", "price": round(price * cpus, 4)}
    for family, (gib, price) in FAMILIES.items()
    for cpus in (2, 4, 8, 16)
}


class Figures(NamedTuple):
    over_bound: float
    evictions: int
    pods: float
    """The mean number of pods."""
    nodes: float
    pending_share: float
    """The share of the pods' time that they spent waiting for a node."""


class Service:
    """A Deployment and its HorizontalPodAutoscaler."""

    def __init__(self, random):
        self._random = random
        self.cpus, self.memory_mib = random.choice(POD_SIZES)
        self._peak, self._night_share = random.uniform(6, 40), random.uniform(0.1, 0.6)
        self._busiest_s = random.gauss(14, 3) * 3600
        self._noise = self._burst = 0.0
        self._recommended = deque(maxlen=STABILIZATION_STEPS)
        self.pods = []

    def step(self, world):
        self._noise = 0.95 * self._noise + self._random.gauss(0, 0.025)
        self._burst = 0.95 * self._burst + (self._random.random() < 0.002)
        daytime = (1 + math.cos(2 * math.pi * (world.now - self._busiest_s) / DAY_S)) / 2
        load = self._peak * (self._night_share + (1 - self._night_share) * daytime)
        load *= 1 + self._noise + self._burst
        is_close = self.pods and abs(load / len(self.pods) - 1) <= TOLERANCE
        self._recommended.append(len(self.pods) if is_close else max(math.ceil(load), 2))
        while len(self.pods) < self._recommended[-1]:
            self.pods += world.submit(10 * DAY_S, cpus=self.cpus, memory_mib=self.memory_mib)
        self._delete(world, len(self.pods) - max(self._recommended))

    def _delete(self, world, count):
        """Delete as a ReplicaSet does: pending pods, then those that share a node, then the newest."""
        siblings = Counter(pod.nodes for pod in self.pods)
        ranked = sorted(self.pods, key=lambda pod: (pod.running, -siblings[pod.nodes], -(pod.start or 0)))
        for pod in ranked[: max(count, 0)]:
            world.scheduler.cancel(pod)
            self.pods.remove(pod)


def least_price(cpus, memory_mib, memory_scaling):
    """Return the lowest price of fractions of VMs with so much in all. Two families are always enough."""
    families = [(gib * 1024 * memory_scaling, price) for gib, price in FAMILIES.values()]
    prices = [price * max(cpus, memory_mib / mib) for mib, price in families]
    for (low_mib, low_price), (high_mib, high_price) in itertools.combinations(families, 2):
        high_cpus = (memory_mib - low_mib * cpus) / (high_mib - low_mib)
        if 0 <= high_cpus <= cpus:
            prices.append(high_price * high_cpus + low_price * (cpus - high_cpus))
    return min(prices)


def play(count, seed, consolidate_after, hours=24):
    settings = configuration.from_mapping(
        {
            "cluster": "bench",
            "clouds": {"site": {"provider": "command", "command": ["true"]}},
            "limits": {"max_nodes": 1000},
            "policy": {} if consolidate_after is None else {"consolidate_after": consolidate_after},
            "pools": {"all": {"cloud": "site", "sizes": SIZES}},
        }
    )
    world = World(settings, seed, kubernetes=True)
    world.start()
    services = [Service(Random(f"{seed} service {number}")) for number in range(count)]
    bound, pods, pending, nodes = 0.0, [], [], []
    for _ in range(hours * 3600 // STEP_S):
        for service in services:
            service.step(world)
        cpus = sum(service.cpus * len(service.pods) for service in services)
        memory_mib = sum(service.memory_mib * len(service.pods) for service in services)
        bound += least_price(cpus, memory_mib, settings.policy.memory_scaling) * STEP_S / 3600
        world.run_for(STEP_S)
        pods.append(sum(len(service.pods) for service in services))
        nodes.append(len(world.alive))
    for task in world.scheduler.tasks.values():
        end = world.now if task.end is None else task.end
        ran_s = sum(attempt.end - attempt.start for attempt in task.lost)
        pending.append(end - task.submitted - ran_s - (0 if task.start is None else end - task.start))
    assert not world.scheduler.killed
    pending_share = sum(pending) / (sum(pods) * STEP_S)
    return Figures(
        world.bill() / bound - 1, world.scheduler.evictions, mean(pods), mean(nodes), pending_share
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=CLUSTERS)
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    print_header(
        "Cluster", "Pods", "Consolidation", "Nodes", "Cost over the bound", "Evictions", "Pods' time pending"
    )
    for name in [options.only] if options.only else CLUSTERS:
        for title, consolidate_after in (("never", "never"), ("default", None)):
            runs = [play(CLUSTERS[name], seed, consolidate_after) for seed in range(options.seeds)]
            each = Figures(*map(mean, zip(*runs, strict=True)))
            spread = f"{min(runs).over_bound:.0%} to {max(runs).over_bound:.0%}"
            cost = f"{each.over_bound:.0%} ({spread})"
            counts = f"{each.pods:.0f}", title, f"{each.nodes:.0f}", cost, f"{each.evictions:.0f}"
            print_row(name, *counts, f"{each.pending_share:.1%}")


if __name__ == "__main__":
    main()
