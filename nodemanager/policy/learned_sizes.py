"""What real nodes have shown: each size's usable CPUs and memory, and how long a pool takes to boot."""

from collections.abc import Mapping
from typing import Any

from nodemanager.model.machines import Resources
from nodemanager.model.records import Fact
from nodemanager.policy.offers import revision
from nodemanager.settings.schema import Settings

ASSUMED_BOOT_S = 90.0
_MEMORY_JITTER = 0.01
"""The share by which VMs of one size differ in the memory that they report. Within it, the least is kept."""


class LearnedSizes:
    """The learned figures. They come from the journal's facts, and each change returns a Fact to store."""

    def __init__(self, settings: Settings, facts: Mapping[str, Any]) -> None:
        self._settings = settings
        self._revisions = {name: revision(pool) for name, pool in settings.pools.items()}
        self._boot_times_s: dict[str, float] = {
            pool: facts[f"boot/{pool}"] for pool in settings.pools if f"boot/{pool}" in facts
        }
        self.capacities: dict[tuple[str, str], Resources] = {}
        """The CPUs and memory that nodes have reported, by pool and size."""
        for name, pool in settings.pools.items():
            for size in pool.sizes:
                fact = facts.get(f"size/{name}/{size}")
                if fact and fact["of"] == self._definition(name, size):
                    self.capacities[name, size] = Resources(fact["cpus"], fact["memory_mib"])

    def revision(self, pool: str) -> str:
        """Return the digest of the pool's launch settings, or "" if the pool is not in the file."""
        return self._revisions.get(pool, "")

    def boot_time_s(self, pool: str) -> float:
        return self._boot_times_s.get(pool, ASSUMED_BOOT_S)

    def longest_boot_time_s(self) -> float:
        return max(self._boot_times_s.values(), default=ASSUMED_BOOT_S)

    def learn_boot_time(self, pool: str, took_s: float) -> Fact:
        """Move the pool's average boot time toward this boot's."""
        self._boot_times_s[pool] = 0.7 * self._boot_times_s.get(pool, took_s) + 0.3 * took_s
        return Fact(f"boot/{pool}", self._boot_times_s[pool])

    def learn_capacity(self, pool: str, size: str, capacity: Resources) -> Fact | None:
        """Take in what a node reported. Return None if that changes nothing."""
        cpus, memory = capacity.cpus, capacity.memory_mib
        known = self.capacities.get((pool, size))
        if (
            known
            and known.cpus == cpus
            and known.memory_mib <= memory <= known.memory_mib * (1 + _MEMORY_JITTER)
        ):
            return None
        self.capacities[pool, size] = Resources(cpus, memory)
        figures = {"cpus": cpus, "memory_mib": memory, "of": self._definition(pool, size)}
        return Fact(f"size/{pool}/{size}", figures)

    def forget_capacity(self, pool: str, size: str) -> Fact:
        """Go back to the file's figures for a size, until another of its nodes has reported."""
        del self.capacities[pool, size]
        return Fact(f"size/{pool}/{size}", None)

    def _definition(self, pool: str, size: str) -> str:
        """Return what a learned capacity is valid for, so that editing the size or its image forgets it."""
        configured = self._settings.pools[pool].sizes[size]
        return f"{configured.cpus}/{configured.memory}/{self._revisions[pool]}"
