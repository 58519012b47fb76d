"""Finds settings that work against each other, but with which the daemon can run. Each gets a warning."""

from collections import Counter
from collections.abc import Iterator

from nodemanager.files.durations import format_duration
from nodemanager.model.wording import money, some_of
from nodemanager.settings.consistency import Minimum, lowest_price, unmet_minimums
from nodemanager.settings.problems import ConfigProblem
from nodemanager.settings.schema import Pool, Settings
from nodemanager.settings.week import DAY, minutes_of

_WEEK = 7 * DAY
_MONTH_HOURS = 30 * 24
_MIB_PER_CPU = (200, 128 * 1024)
"""The least and the most that is believed. The clouds sell from 256 MiB to about 75 GiB for each CPU."""
_CLOUD_CURRENCIES = ("USD", "CNY")


def doubts(settings: Settings) -> Iterator[ConfigProblem]:
    """Yield a problem for each setting that cannot have the effect that it asks for."""
    yield from _watchdog(settings)
    yield from _schedules(settings)
    # A top-level timer is the same problem in every pool.
    yield from dict.fromkeys(each for name in settings.pools for each in _timers(settings, name))
    for name in settings.pools:
        yield from _pool_limits(settings, name)
        yield from _sizes(settings, name)


def watchdog_limit_s(settings: Settings) -> float:
    """Return the watchdog's limit. It is raised if it would end the daemon during a call that is in time."""
    longest_s = max(_timeouts(settings).values())
    return settings.watchdog if settings.watchdog > longest_s else 2 * longest_s


def _timeouts(settings: Settings) -> dict[str, float]:
    timeouts = {f"clouds.{name}.timeout": cloud.timeout for name, cloud in settings.clouds.items()}
    return timeouts | {"scheduler.timeout": getattr(settings.scheduler, "timeout", 0.0)}


def _watchdog(settings: Settings) -> Iterator[ConfigProblem]:
    limit_s = watchdog_limit_s(settings)
    if limit_s != settings.watchdog:
        key, timeout_s = max(_timeouts(settings).items(), key=lambda item: item[1])
        yield ConfigProblem(
            ("watchdog",),
            f"{format_duration(settings.watchdog)} would end the daemon during a call that {key} "
            f"({format_duration(timeout_s)}) allows, so {format_duration(limit_s)} is used; "
            "raise it, or lower that timeout",
        )


def _timers(settings: Settings, name: str) -> Iterator[ConfigProblem]:
    """Yield the pool's timers that run out before the daemon can have seen what they wait for."""
    pool = settings.pools[name]
    scheduler_poll = ("scheduler.poll", settings.scheduler.poll)
    cloud_poll = (f"clouds.{pool.cloud}.poll", settings.clouds[pool.cloud].poll)
    for timer, (poll, poll_s), harm in (
        ("boot_timeout", scheduler_poll, "a VM can time out before it is seen to join"),
        ("boot_timeout", cloud_poll, "a VM can time out before it is listed"),
        ("claim_timeout", scheduler_poll, "a node can be given up before its job is seen to start"),
        ("completing_timeout", scheduler_poll, "a node can be retired for an ordinary epilog"),
        ("max_age", scheduler_poll, "a node is too old before it can get a job"),
    ):
        timer_s = getattr(pool.policy, timer)
        if timer_s is not None and timer_s <= poll_s:
            is_own = timer_s != getattr(settings.policy, timer)
            yield ConfigProblem(
                ("pools", name, "policy", timer) if is_own else ("policy", timer),
                f"{format_duration(timer_s)} is no longer than {poll} ({format_duration(poll_s)}), "
                f"so {harm}; raise it, or poll more often",
            )


def _pool_limits(settings: Settings, name: str) -> Iterator[ConfigProblem]:
    pool, limits = settings.pools[name], settings.limits
    price = lowest_price(pool)
    for owner, max_nodes, max_price in (
        ("the pool's ", pool.max_nodes, pool.max_price_per_hour),
        ("limits.", limits.max_nodes, limits.max_price_per_hour),
    ):
        if max_price is not None and price > max_price:
            yield ConfigProblem(
                ("pools", name, "catalog" if pool.catalog else "sizes"),
                f"the cheapest costs {money(price, settings.currency)} an hour and {owner}max_price_per_hour "
                f"is {money(max_price, settings.currency)}, so none can be bought; raise that limit",
            )
        if max_nodes and pool.max_job_nodes and pool.max_job_nodes > max_nodes:
            yield ConfigProblem(
                ("pools", name, "max_job_nodes"),
                f"is above {owner}max_nodes ({max_nodes}), so the widest jobs are accepted and never start; "
                "lower it, or raise that limit",
            )


def _sizes(settings: Settings, name: str) -> Iterator[ConfigProblem]:
    """Yield the signs that the pool's sizes are in other units than they are taken for."""
    pool, (least, most) = settings.pools[name], _MIB_PER_CPU
    absurd = [each for each, size in pool.sizes.items() if not least <= size.memory / size.cpus <= most]
    if absurd and not pool.catalog:
        first = pool.sizes[absurd[0]]
        yield ConfigProblem(
            ("pools", name, "sizes"),
            f"the memory for each CPU is unlike any VM's in {some_of(absurd)}: {first.memory:,} MiB for "
            f"{first.cpus:,} CPUs; check the unit, or write it, as in 16GiB",
        )
    if pool.catalog and settings.currency not in _CLOUD_CURRENCIES:
        yield ConfigProblem(
            ("pools", name, "catalog"),
            f"the cloud's prices are not in {settings.currency}, and nothing is converted; "
            "remove `currency`, or list the prices under `sizes`",
        )


def _schedules(settings: Settings) -> Iterator[ConfigProblem]:
    """Yield the schedule entries that never apply, and the minimums that a limit or the budget cuts short."""
    pools = {name: pool for name, pool in settings.pools.items() if pool.min_nodes or pool.schedule}
    prices = {name: lowest_price(pool) for name, pool in pools.items()}
    winners = {name: _winning_entries(pool) for name, pool in pools.items()}
    found: dict[object, ConfigProblem] = {}
    week_cost = 0.0
    for entries, minutes in Counter(zip(*winners.values(), strict=True)).items():
        # Plain minimums go first. They fit the limits together, so any excess falls on a schedule entry.
        plain: list[Minimum] = []
        scheduled: list[Minimum] = []
        for (name, pool), entry in zip(pools.items(), entries, strict=True):
            count = pool.min_nodes if entry is None else pool.schedule[entry].min_nodes
            week_cost += count * prices[name] * minutes / 60
            if entry is None:
                plain.append((name, ("min_nodes",), count, prices[name]))
            else:
                scheduled.append((name, ("schedule", entry, "min_nodes"), count, prices[name]))
        for key, message in unmet_minimums(settings, [*plain, *scheduled]):
            found[key] = ConfigProblem(key, f"{message}, so fewer nodes are kept; change one of them")
    yield from found.values()
    for name, pool in pools.items():
        applying = set(winners[name])
        for number in range(len(pool.schedule)):
            if number not in applying:
                yield ConfigProblem(
                    ("pools", name, "schedule", number),
                    "never applies, because earlier entries cover all its hours; move it up, or remove it",
                )
    month_cost, budget = week_cost / (7 * 24) * _MONTH_HOURS, settings.limits.budget
    if budget is not None and month_cost > budget:
        yield ConfigProblem(
            ("limits", "budget"),
            f"min_nodes alone would cost about {money(month_cost, settings.currency)} a month, "
            "so the budget runs out even with no job; raise it, or keep fewer nodes",
        )


def _winning_entries(pool: Pool) -> list[int | None]:
    """Return, for each minute of the week, the number of the schedule entry that applies then."""
    winners: list[int | None] = [None] * (_WEEK + DAY)
    for entry in reversed(range(len(pool.schedule))):
        for start, length in minutes_of(pool.schedule[entry].when):
            winners[start : start + length] = [entry] * length
            if (overhang := start + length - _WEEK) > 0:
                winners[:overhang] = [entry] * overhang
    return winners[:_WEEK]
