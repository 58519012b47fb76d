"""Merges a cloud's answer into its last good catalog, and leaves out what cannot be true."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from nodemanager.model.catalog import Catalog, CatalogRow
from nodemanager.model.wording import money, some_of

KEPT_MISSING_S = 7 * 86400.0
"""How long a size stays in the catalog while the cloud's answers lack it."""
_PRICES_PER_CPU = (0.00005, 20.0)
"""No cloud sells an hour of a CPU for less or for more, whatever comes with it."""
_MOST_CHANGE = 5.0
"""The factor by which an on-demand price may change from one answer to the next."""
_SPOT_SHARES = (0.02, 2.0)
"""The least and the most that spot may cost, as a share of the on-demand price."""


class _Market(NamedTuple):
    """What is believed of one market's prices in an answer."""

    prices: Mapping[str, float]
    """The prices that are accepted. If there are none, the answer was refused for this market."""
    fault: str = ""


def review(
    last: Catalog,
    answer: Catalog,
    is_bought: Callable[[CatalogRow], bool],
    buys_spot: bool,
    unix_time: float,
    currency: str,
) -> Catalog:
    """Return the catalog to use from now on. Its `failure` says what was wrong with the answer.

    `is_bought` tells the sizes that some pool selects. A fault in another's price is not worth a report.
    """
    if not answer.rows:
        return last._replace(failure="the cloud lists no size")
    before = {row.name: row for row in last.rows}
    trusted = {name: row for name, row in before.items() if name not in last.missing_since}
    if 2 * len(answer.rows) < len(trusted):
        return last._replace(failure=f"the cloud lists only {len(answer.rows)} of its {len(trusted)} sizes")
    watched = {row.name for row in answer.rows if is_bought(row)}
    # Bundled prices are too old to judge an answer by.
    current = {} if last.bundled else trusted
    on_demand = _Market({}) if answer.bundled else _on_demand(answer, current, watched, currency)
    rows = []
    for row in answer.rows:
        old = before.get(row.name, CatalogRow(row.name, 0, None, 0))
        price = on_demand.prices.get(row.name)
        if price is None and not (last.bundled and on_demand.prices):
            price = old.price or (row.price if last.bundled and answer.bundled else None)
        share = old.interruptions if row.interruptions is None else row.interruptions
        rows.append(row._replace(price=price, interruptions=share))
    spot = _spot(rows, trusted, watched, currency)
    old_spot = {name: row.spot_price for name, row in before.items()}
    rows = [row._replace(spot_price=spot.prices.get(row.name, old_spot.get(row.name))) for row in rows]
    missing = _missing(last, answer, unix_time)
    return Catalog(
        sorted([*rows, *(before[name] for name in missing)], key=lambda row: row.name),
        answer.price_source if on_demand.prices else last.price_source,
        last.bundled and not on_demand.prices,
        answer.failure or on_demand.fault or (spot.fault if buys_spot else ""),
        missing,
    )


def _on_demand(
    answer: Catalog, trusted: Mapping[str, CatalogRow], watched: set[str], currency: str
) -> _Market:
    def is_plausible(row: CatalogRow, price: float) -> bool:
        old = (trusted[row.name].price if row.name in trusted else None) or price
        return _is_a_price(row, price) and old / _MOST_CHANGE <= price <= old * _MOST_CHANGE

    stated = {row: row.price for row in answer.rows if row.price is not None}
    known = {name for name, row in trusted.items() if row.price}
    return _judge("on-demand", stated, is_plausible, known, watched, currency)


def _spot(
    rows: list[CatalogRow], trusted: Mapping[str, CatalogRow], watched: set[str], currency: str
) -> _Market:
    def is_plausible(row: CatalogRow, price: float) -> bool:
        least, most = _SPOT_SHARES
        return _is_a_price(row, price) and (not row.price or least <= price / row.price <= most)

    stated = {row: row.spot_price for row in rows if row.spot_price is not None}
    known = {name for name, row in trusted.items() if row.spot_price}
    return _judge("spot", stated, is_plausible, known, watched, currency)


def _judge(
    market: str,
    stated: Mapping[CatalogRow, float],
    is_plausible: Callable[[CatalogRow, float], bool],
    known: set[str],
    watched: set[str],
    currency: str,
) -> _Market:
    """Accept the plausible prices, unless so many are wrong or missing that the rest are in doubt too."""
    if not stated:
        return _Market({}, f"the cloud gives no {market} price")
    if 2 * len(stated) < len(known):
        return _Market({}, f"the cloud gives only {len(stated)} of its {len(known)} {market} prices")
    good = {row.name: price for row, price in stated.items() if is_plausible(row, price)}
    absurd = {
        row.name: f"{row.name} at {money(price, currency)}"
        for row, price in stated.items()
        if row.name not in good
    }
    if len(absurd) > len(good):
        return _Market({}, f"the cloud's {market} prices are absurd: {some_of(list(absurd.values()), 2)}")
    noticed = [words for name, words in absurd.items() if name in known and name in watched]
    return _Market(good, f"some {market} prices are absurd: {some_of(noticed, 2)}" if noticed else "")


def _is_a_price(row: CatalogRow, price: float) -> bool:
    least, most = _PRICES_PER_CPU
    return price > 0 and least * row.cpus <= price <= most * row.cpus


def _missing(last: Catalog, answer: Catalog, unix_time: float) -> dict[str, float]:
    listed = {row.name for row in answer.rows}
    since = {row.name: last.missing_since.get(row.name, unix_time) for row in last.rows}
    return {name: at for name, at in since.items() if name not in listed and unix_time - at < KEPT_MISSING_S}
