"""What the parts of the daemon share."""

from collections import Counter
from dataclasses import dataclass, field

from nodemanager.actors.fleet import Fleet
from nodemanager.actors.journal import Recorder
from nodemanager.actors.messages import Ref
from nodemanager.actors.runtime.actor import Actor
from nodemanager.actors.sources import Sources
from nodemanager.actors.supply import Supply
from nodemanager.policy.node.liveness import policy_of
from nodemanager.settings.schema import Policy, Settings


@dataclass(frozen=True, slots=True)
class Context:
    daemon: Actor
    settings: Settings
    recorder: Recorder
    fleet: Fleet
    sources: Sources
    supply: Supply
    scheduler: Ref
    clouds: dict[str, Ref]
    counts: Counter[str] = field(default_factory=Counter)

    def policy(self, pool: str) -> Policy:
        return policy_of(self.settings, pool)
