"""The checks of `doctor` that are the same for every cloud."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.model.errors import CloudError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.wording import some_of
from nodemanager.settings.schema import Pool, Size

SKEW_WARNING_S = 30.0
SKEW_ERROR_S = 300.0
"""The clock skew from which clouds refuse signed requests."""
HIDDEN_HOMES = ("/home", "/root")
"""What `ProtectHome=yes` hides."""


class Obstacle(NamedTuple):
    """Why a size cannot be launched, and what would help other than doing without the size."""

    words: str
    cure: str


def attempt(subject: str, cure: str, check: Callable[[], str]) -> Finding:
    """Run one check as a Finding. `check` returns what it found, or raises CloudError."""
    try:
        return Finding(Level.OK, subject, check())
    except CloudError as error:
        return Finding(Level.ERROR, subject, str(error), cure)


def clock(offset_s: float | None) -> Iterator[Finding]:
    """Check how far this host's clock is from the cloud's, if that is known."""
    if offset_s is None:
        return
    if abs(offset_s) < SKEW_WARNING_S:
        yield Finding(Level.OK, "clock", f"within {SKEW_WARNING_S:.0f} s of the cloud's")
    else:
        yield Finding(
            Level.WARNING if abs(offset_s) < SKEW_ERROR_S else Level.ERROR,
            "clock",
            f"this host is {abs(offset_s):.0f} s {'ahead of' if offset_s > 0 else 'behind'} the cloud",
            "keep the clock in step, with chrony or systemd-timesyncd",
        )


def home_credentials(paths: Sequence[str]) -> Iterator[Finding]:
    """Warn of credentials that `doctor` can read, and that the shipped systemd unit hides from the daemon."""
    for path in (Path(os.environ.get("HOME", "/"), each) for each in paths):
        if any(map(path.is_relative_to, HIDDEN_HOMES)) and os.access(path, os.R_OK):
            yield Finding(
                Level.WARNING,
                "home directory",
                f"the credentials may come from {path}, which nodemanager.service cannot see",
                "put them under /etc/nodemanager, and name them in /etc/nodemanager/environment",
            )
            return


def offers(pool: str, tried: Iterable[tuple[str, Obstacle | None]], if_all_fit: str) -> Finding:
    """Sum up the tries of a pool's sizes in its zones and markets. It is an error if each met an obstacle."""
    subject = f"offers of pool {pool}"
    met: dict[Obstacle | None, set[str]] = defaultdict(set)
    for size, obstacle in tried:
        met[obstacle].add(size)
    unfit = {obstacle: sorted(names) for obstacle, names in met.items() if obstacle}
    if not unfit:
        return Finding(Level.OK, subject, if_all_fit)
    message = "; ".join(f"{some_of(names)}: {obstacle.words}" for obstacle, names in unfit.items())
    cures = [*dict.fromkeys(obstacle.cure for obstacle in unfit), "take those sizes out of the pool"]
    return Finding(Level.WARNING if None in met else Level.ERROR, subject, message, ", or ".join(cures))


def sizes(pools: Mapping[str, Pool], read: Callable[[], Sequence[CatalogRow] | None]) -> Iterator[Finding]:
    """Check that the cloud sells each configured size, with at least the stated CPUs and memory."""
    try:
        on_sale = read()
    except CloudError as error:
        yield Finding(Level.WARNING, "sizes", f"not checked: {error}", "allow the daemon to list sizes")
        return
    if on_sale is None:
        return
    rows = {row.name: row for row in on_sale}
    for name, pool in pools.items():
        checked = (_fault(size, stated, rows) for size, stated in pool.sizes.items())
        faults = [fault for fault in checked if fault]
        if faults:
            cure = "correct them from what `nodemanager sizes` prints"
            yield Finding(Level.WARNING, f"sizes of pool {name}", "; ".join(faults), cure)
        else:
            yield Finding(Level.OK, f"sizes of pool {name}", "the cloud lists each, at no less than stated")


def catalog(pools: Mapping[str, Pool], latest: Catalog) -> Iterator[Finding]:
    """Check that the cloud has just given its prices, and that each pool with `catalog` has sizes."""
    if latest.failure or latest.bundled:
        message = f"{latest.failure or 'the cloud has not answered'}. {latest.price_source}"
        cure = "let the daemon reach and read the cloud's price list, as docs/providers.md describes"
        yield Finding(Level.WARNING, "prices", message, cure)
    else:
        yield Finding(Level.OK, "prices", latest.price_source)
    for name, pool in pools.items():
        subject, spot = f"sizes of pool {name}", sum(bool(size.spot_price) for size in pool.sizes.values())
        if pool.sizes:
            yield Finding(Level.OK, subject, f"its catalog has {len(pool.sizes)}, {spot} with a spot price")
        else:
            yield Finding(Level.ERROR, subject, "it has none", "mend the prices, or widen its `catalog`")


def currency(of_cloud: str, of_file: str) -> Iterator[Finding]:
    """Warn if the prices in a cloud's catalog are not in the configuration's currency."""
    if of_cloud.upper() != of_file.upper():
        message = f"the catalog's prices are in {of_cloud}, and would count unconverted as {of_file}"
        cure = f"set `currency: {of_cloud}` and write limits in it, or list prices in {of_file} under `sizes`"
        yield Finding(Level.WARNING, "currency", message, cure)


def _fault(name: str, stated: Size, rows: Mapping[str, CatalogRow]) -> str | None:
    if (row := rows.get(name)) is None:
        return f"the cloud lists no {name}"
    if row.cpus < stated.cpus or row.memory_mib < stated.memory:
        return f"{name} has only {row.cpus} CPUs and {row.memory_mib} MiB"
    return None
