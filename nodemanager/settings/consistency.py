"""Checks settings against each other, once each is valid by itself."""

from collections.abc import Iterable, Iterator

from nodemanager.settings.document import Key
from nodemanager.settings.problems import ConfigProblem
from nodemanager.settings.schema import Pool, Settings

Minimum = tuple[str, Key, int, float]
"""A pool, the key within it that asks for nodes, their number, and the price of one."""


def contradictions(settings: Settings) -> Iterator[ConfigProblem]:
    """Yield a problem for each setting that the scheduler, the markets or the limits rule out."""
    minimums: list[Minimum] = []
    for name, pool in settings.pools.items():
        yield from (
            ConfigProblem(("pools", name, *key), cure) for key, cure in settings.scheduler.objections(pool)
        )
        if pool.catalog:  # Its prices change, and that must not stop a start. `doubts` warns of them.
            minimums.append((name, ("min_nodes",), pool.min_nodes, 0.0))
        elif "spot" in pool.markets and not any(size.spot_price for size in pool.sizes.values()):
            yield ConfigProblem(
                ("pools", name, "markets"), "names spot, but no size has a `spot_price`; add one"
            )
        elif pool.min_nodes:
            minimums.append((name, ("min_nodes",), pool.min_nodes, lowest_price(pool)))
    yield from unmet_minimums(settings, minimums)


def unmet_minimums(settings: Settings, minimums: Iterable[Minimum]) -> Iterator[ConfigProblem]:
    """Yield the minimums that a limit rules out, if all apply at once."""
    nodes, price = 0, 0.0
    for name, key, count, price_each in minimums:
        pool = settings.pools[name]
        nodes, price = nodes + count, price + count * price_each
        for need, limit, limit_name in (
            (count, pool.max_nodes, "the pool's max_nodes"),
            (count * price_each, pool.max_price_per_hour, "the pool's max_price_per_hour"),
            (nodes, settings.limits.max_nodes, "limits.max_nodes"),
            (price, settings.limits.max_price_per_hour, "limits.max_price_per_hour"),
        ):
            if count and limit is not None and round(need, 9) > limit:
                message = f"needs {limit_name} to be at least {need:g}, but that is {limit:g}"
                yield ConfigProblem(("pools", name, *key), message)
                break


def lowest_price(pool: Pool) -> float:
    sizes = pool.sizes.values()
    prices = [size.price for size in sizes] if "on_demand" in pool.markets else []
    if "spot" in pool.markets:
        prices += [size.spot_price for size in sizes if size.spot_price]
    return min(prices, default=0.0)
