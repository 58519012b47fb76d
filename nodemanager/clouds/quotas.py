"""Compares a cloud's quotas with the most that the daemon's limits would let it launch, for `doctor`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodemanager.model.errors import CloudError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import offer_name, some_of
from nodemanager.settings.schema import Limits, Pool


class Quota(NamedTuple):
    """One of an account's quotas."""

    name: str
    """The quota as the cloud's console shows it, so that the operator can ask for more."""
    limit: float | None
    """None if the quota exists, but the cloud's API does not give it."""
    takes: Mapping[OfferKey, float]
    """How much of it one VM takes, for each offer that counts against it."""


def diagnose(
    pools: Mapping[str, Pool], limits: Limits | None, read: Callable[[], Sequence[Quota]]
) -> Iterator[Finding]:
    """Yield a finding for each quota that any offer counts against."""
    try:
        quotas = read()
    except CloudError as error:
        cure = "allow the daemon to read quotas, as the shipped policy or role does"
        yield Finding(Level.WARNING, "quotas", f"not checked: {error}", cure)
        return
    for quota in quotas:
        if quota.takes:
            yield _compare(quota, _most_used(quota, pools, limits))


def _compare(quota: Quota, most_used: float) -> Finding:
    subject = f"quota {quota.name}"
    if quota.limit is None:
        message = f"not checked, as the API does not give it; the limits allow our VMs to take {most_used:g}"
        return Finding(Level.WARNING, subject, message, "see in the cloud's console that it is that high")
    if too_big := sorted({offer_name(key) for key, each in quota.takes.items() if each > quota.limit}):
        message = f"it is {quota.limit:g}, too little for even one VM of {some_of(too_big)}"
        cure = f"ask the cloud to raise it to {most_used:g}, or take those sizes out of the pool"
        return Finding(Level.WARNING, subject, message, cure)
    message = f"it is {quota.limit:g}, and the limits allow our VMs to take {most_used:g}"
    if most_used > quota.limit:
        cure = "ask the cloud to raise it, or lower `max_nodes`; jobs otherwise wait at the quota"
        return Finding(Level.WARNING, subject, message, cure)
    return Finding(Level.OK, subject, message)


def _most_used(quota: Quota, pools: Mapping[str, Pool], limits: Limits | None) -> float:
    """Return the quota's use if the limits on nodes were filled with the sizes that take most of it."""
    left, used = limits.max_nodes if limits else 1, 0.0
    largest = {key.pool: each for key, each in sorted(quota.takes.items(), key=lambda item: item[1])}
    for pool, each in sorted(largest.items(), key=lambda item: -item[1]):
        most = pools[pool].max_nodes
        count = left if most is None else min(most, left)
        left, used = left - count, used + count * each
    return used
