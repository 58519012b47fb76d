"""What real nodes have shown: each size's usable CPUs and memory, and how long a pool takes to boot."""

from collections.abc import Mapping
from typing import Any

from nodemanager.model.machines import Resources
from nodemanager.model.records import Fact
from nodemanager.policy.offers import revision
from nodemanager.settings.schema import Settings

ASSUMED_BOOT = 90.0
_JITTER = 0.01
"""VMs of one size report slightly different memory. Within this share, the least is kept."""


class LearnedSizes:
    def __init__(self, settings: Settings, facts: Mapping[str, Any]) -> None:
        self._settings = settings
        self._revisions = {name: revision(pool) for name, pool in settings.pools.items()}
        self._boots: dict[str, float] = {
            pool: facts[f"boot/{pool}"] for pool in settings.pools if f"boot/{pool}" in facts
        }
        self.capacities: dict[tuple[str, str], Resources] = {}
        for name, pool in settings.pools.items():
            for size in pool.sizes:
                fact = facts.get(f"size/{name}/{size}")
                if fact and fact["of"] == self._definition(name, size):
                    self.capacities[name, size] = Resources(fact["cpus"], fact["memory_mib"])

    def revision(self, pool: str) -> str:
        return self._revisions.get(pool, "")

    def boot_time(self, pool: str) -> float:
        return self._boots.get(pool, ASSUMED_BOOT)

    def usual_boot_time(self) -> float:
        return max(self._boots.values(), default=ASSUMED_BOOT)

    def booted(self, pool: str, seconds: float) -> Fact:
        self._boots[pool] = 0.7 * self._boots.get(pool, seconds) + 0.3 * seconds
        return Fact(f"boot/{pool}", self._boots[pool])

    def reported(self, pool: str, size: str, capacity: Resources) -> Fact | None:
        """A fact to store, if the report changes what is expected of that size."""
        known = self.capacities.get((pool, size))
        if known and known.cpus == capacity.cpus:
            least = known.memory_mib
            if least <= capacity.memory_mib <= least * (1 + _JITTER):
                return None
        cpus, memory = capacity[:2]
        self.capacities[pool, size] = Resources(cpus, memory)
        figures = {"cpus": cpus, "memory_mib": memory, "of": self._definition(pool, size)}
        return Fact(f"size/{pool}/{size}", figures)

    def _definition(self, pool: str, size: str) -> str:
        """Editing the size or its pool's image forgets what was learned."""
        configured = self._settings.pools[pool].sizes[size]
        return f"{configured.cpus}/{configured.memory}/{self._revisions[pool]}"
