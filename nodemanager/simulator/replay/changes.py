"""Works out which lines of a configuration file must change for a choice of policy to hold in every pool."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from nodemanager.settings.schema import Policy
from nodemanager.simulator.replay.policy_search import PolicyChoice
from nodemanager.simulator.replay.site import Site


class Change(NamedTuple):
    """One key to set."""

    key: str
    """The whole key, such as `pools.gpu.policy.idle_grace`."""
    old: str
    new: str
    file: str | None
    line: int | None
    """The line that sets it now, or None if it has its default."""

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}: change {self.key} from {self.old} to {self.new}"
        addition = f"add {self.key}: {self.new} (it is now {self.old}, the default)"
        return f"{self.file}: {addition}" if self.file else addition


def own_policy(site: Site, pool: str | None) -> dict[str, Any]:
    """Return the keys that `tune` varies as they are written for a pool, or for None at the top level."""
    section = site.document.data["pools"][pool] if pool else site.document.data
    written = section.get("policy") or {}
    return {key: written[key] for key in PolicyChoice._fields if written.get(key) is not None}


def changes_for(site: Site, choice: PolicyChoice) -> Iterator[Change]:
    """Yield the fewest changes. A pool that sets a key itself does not follow the top level."""
    settings, document = site.settings, site.document
    defaults = PolicyChoice.of(Policy()).as_written
    for key, new in choice.as_written.items():
        setters: list[str | None] = [pool for pool in settings.pools if key in own_policy(site, pool)]
        if len(setters) < len(settings.pools):
            setters.insert(0, None)
        for pool in setters:
            policy = settings.pools[pool].policy if pool else settings.policy
            if getattr(policy, key) == getattr(choice, key):
                continue
            path = ("pools", pool, "policy", key) if pool else ("policy", key)
            written = own_policy(site, pool)
            yield Change(
                key=".".join(path),
                old=str(written.get(key, defaults[key])),
                new=new,
                file=document.path.name if document.path else None,
                line=document.line_of(path) if key in written else None,
            )
