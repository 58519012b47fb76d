"""Finds the sizes of a catalog that need no templates, because another is at least as large for no more."""

from nodemanager.model.machines import OfferKey
from nodemanager.settings.schema import Settings, Size


def dominators(settings: Settings) -> dict[OfferKey, OfferKey]:
    """Return, for each dominated offer of a `catalog` pool, an undominated one of its pool and market.

    Any job that fits the first fits the second, so the second's templates make the scheduler accept it.
    """
    found = {}
    for name, pool in settings.pools.items():
        for market in pool.markets if pool.catalog and settings.scheduler.has_templates else ():
            spot = market == "spot"
            for size, better in _dominated(pool.sizes, spot).items():
                found[OfferKey(name, size, spot)] = OfferKey(name, better, spot)
    return found


def _dominated(sizes: dict[str, Size], spot: bool) -> dict[str, str]:
    # In this order, a size comes after every one that dominates it.
    ranked = sorted(
        (price, -size.cpus, -size.memory, -size.gpus, -size.scratch, name)
        for name, size in sizes.items()
        if (price := size.spot_price if spot else size.price)
    )
    undominated, dominated = list[str](), {}
    for *_, name in ranked:
        if better := next((each for each in undominated if _covers(sizes[each], sizes[name])), None):
            dominated[name] = better
        else:
            undominated.append(name)
    return dominated


def _covers(size: Size, other: Size) -> bool:
    return (
        size.cpus >= other.cpus
        and size.memory >= other.memory
        and size.scratch >= other.scratch
        and size.gpus >= other.gpus
        and (not other.gpus or size.gpu_type == other.gpu_type)
    )
