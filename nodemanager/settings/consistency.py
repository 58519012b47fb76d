"""Checks settings against each other, once each is valid by itself."""

from collections.abc import Iterator

from nodemanager.settings.problems import ConfigProblem
from nodemanager.settings.schema import Pool, Settings


def contradictions(settings: Settings) -> Iterator[ConfigProblem]:
    """Yield a problem for each setting that the scheduler, the markets or the limits rule out."""
    nodes, price = 0, 0.0
    for name, pool in settings.pools.items():
        yield from (
            ConfigProblem(("pools", name, *key), cure) for key, cure in settings.scheduler.objections(pool)
        )
        if "spot" in pool.markets and not any(size.spot_price for size in pool.sizes.values()):
            yield ConfigProblem(
                ("pools", name, "markets"), "names spot, but no size has a `spot_price`; add one"
            )
        elif pool.min_nodes:
            key, min_price = ("pools", name, "min_nodes"), pool.min_nodes * _lowest_price(pool)
            nodes, price = nodes + pool.min_nodes, price + min_price
            for need, limit, limit_name in (
                (pool.min_nodes, pool.max_nodes, "the pool's max_nodes"),
                (min_price, pool.max_price_per_hour, "the pool's max_price_per_hour"),
                (nodes, settings.limits.max_nodes, "limits.max_nodes"),
                (price, settings.limits.max_price_per_hour, "limits.max_price_per_hour"),
            ):
                if limit is not None and round(need, 9) > limit:
                    yield ConfigProblem(
                        key, f"needs {limit_name} to be at least {need:g}, but that is {limit:g}"
                    )
                    break


def _lowest_price(pool: Pool) -> float:
    sizes = pool.sizes.values()
    prices = [size.price for size in sizes] if "on_demand" in pool.markets else []
    if "spot" in pool.markets:
        prices += [size.spot_price for size in sizes if size.spot_price]
    return min(prices)
