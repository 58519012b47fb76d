"""The offers, or what can be bought: the file's sizes, corrected by what real nodes have reported."""

import hashlib
import json
from collections.abc import Collection, Mapping

from nodemanager.model.machines import (
    ANY_PARTITION,
    Devices,
    Machine,
    Offer,
    OfferKey,
    Resources,
    gpus,
)
from nodemanager.model.ports import Joiner
from nodemanager.model.vms import LaunchRequest
from nodemanager.policy import dominance
from nodemanager.settings.schema import Pool, Settings, Size

LOWEST_WEIGHT = 4_000_000
"""The Weight of our cheapest node. It is above any that a site is likely to give its own."""
_PRICE_WEIGHTS = 2_000_000
"""Every Weight stays below 2**23, because Slurm shifts it by 8 bits in 32, and then misorders larger ones."""
CATALOG_TEMPLATES = 1000
"""The templates that the undominated sizes of one `catalog` pool share."""

Learned = Mapping[tuple[str, str], Resources]
"""The CPUs and memory that real nodes have reported, by pool and size."""


def make_offers(
    settings: Settings,
    learned: Learned | None = None,
    partitions: Mapping[OfferKey, frozenset[str]] | None = None,
    machines: Mapping[OfferKey, Mapping[str, Machine]] | None = None,
    dominators: Mapping[OfferKey, OfferKey] | None = None,
    bought: Collection[OfferKey] = (),
) -> list[Offer]:
    """Return an offer for each size and market of each pool, by priority and then by price.

    A dominated offer gets templates only if it is among `bought`. `dominators` defaults to today's prices.
    """
    dominators = dominance.dominators(settings) if dominators is None else dominators
    partitions = partitions or {}
    size_count = sum(len(pool.sizes) * len(pool.markets) for pool in settings.pools.values())
    # Under low limits a wider job is still accepted, and waits with a reason for them to be raised.
    fewest_templates = max(4, min(16, 256 // max(size_count, 1)))
    priorities = [pool.priority for pool in settings.pools.values()]
    offers = []
    for pool_name, pool in settings.pools.items():
        prepaid = pool.launch.is_prepaid()
        priority = pool.priority + (max(priorities) - min(priorities) + 1 if prepaid else 0)
        widest = max(_most_vms(settings, pool), fewest_templates)
        if pool.catalog:
            undominated = sum(key.pool == pool_name for key in offer_keys(settings) - dominators.keys())
            widest = min(widest, max(CATALOG_TEMPLATES // max(undominated, 1), 4))
        for size_name, size in pool.sizes.items():
            for spot, price in _markets(pool, size):
                key = OfferKey(pool_name, size_name, spot)
                dominator = dominators.get(key)
                machine = Machine(
                    _capacity(pool, size, (learned or {}).get((pool_name, size_name))),
                    threads_per_core=size.cpus // size.cores if pool.whole_cores and size.cores else 1,
                    scratch_mib=size.scratch,
                    features=settings.features_of(key),
                    partitions=partitions.get(key, partitions.get(dominator or key, ANY_PARTITION)),
                    sockets=size.sockets or 1,
                )
                offer = Offer(
                    key,
                    pool.cloud,
                    price,
                    machine,
                    weight(0.0 if prepaid else price, size),
                    0 if dominator and key not in bought else pool.max_job_nodes or widest,
                    priority,
                    size.interruptions if spot else None,
                    dominator=dominator,
                    template_weight=LOWEST_WEIGHT if pool.catalog else None,
                    prepaid=prepaid,
                )
                offers.append(offer.described((machines or {}).get(key)))
    return sorted(offers, key=lambda offer: (-offer.priority, round(offer.price, 9)))


def offer_keys(settings: Settings) -> set[OfferKey]:
    return {
        OfferKey(pool_name, size_name, spot)
        for pool_name, pool in settings.pools.items()
        for size_name, size in pool.sizes.items()
        for spot, _ in _markets(pool, size)
    }


def weight(price: float, size: Size) -> int:
    """Return a node's Weight: static nodes are filled first, then ours by price, and GPU nodes last."""
    return LOWEST_WEIGHT + min(round(price * 1000), _PRICE_WEIGHTS - 1) + (_PRICE_WEIGHTS if size.gpus else 0)


def revision(pool: Pool) -> str:
    """Return a digest of the pool's launch settings. It changes when new VMs would differ from old."""
    text = json.dumps(pool.makeup(), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _most_vms(settings: Settings, pool: Pool) -> int:
    return min(
        settings.limits.max_nodes, settings.limits.max_nodes if pool.max_nodes is None else pool.max_nodes
    )


def _markets(pool: Pool, size: Size) -> list[tuple[bool, float]]:
    markets = [(False, size.price)] if "on_demand" in pool.markets else []
    if "spot" in pool.markets and size.spot_price:
        markets.append((True, size.spot_price))
    return markets


def _capacity(pool: Pool, size: Size, learned: Resources | None) -> Resources:
    if learned:
        return learned._replace(devices=_devices(size))
    return Resources(size.cpus, int(size.memory * pool.policy.memory_scaling), _devices(size))


def _devices(size: Size) -> Devices:
    counts = dict(gpus(size.gpus, size.gpu_type))
    for name, count in size.gres.items():
        for spelling in {name, name.partition(":")[0]}:
            counts[spelling] = counts.get(spelling, 0) + count
    return tuple(sorted(counts.items()))


def launch_request(
    settings: Settings, joiner: Joiner, offer: Offer, token: str, zone: str, count: int = 1
) -> LaunchRequest:
    """Build the request that asks a cloud for `count` VMs of an offer."""
    pool = settings.pools[offer.key.pool]
    joining = joiner(offer, pool.boot.model_dump(exclude_none=True))
    return LaunchRequest(settings.cluster, token, offer.key, zone, count, revision(pool), joining)
