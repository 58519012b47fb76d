"""Fills in the sizes of the pools that have `catalog`, from their cloud's catalog."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from pydantic import ValidationError

from nodemanager.model.catalog import X86_64, Catalog, CatalogRow
from nodemanager.settings.names import is_name
from nodemanager.settings.problems import ConfigProblem
from nodemanager.settings.schema import CatalogFilter, Pool, Settings, Size


def matches(name: str, *patterns: str) -> bool:
    """Return whether a size's name matches any of the shell patterns, in either case."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def selects(wanted: CatalogFilter, row: CatalogRow) -> bool:
    return (
        (row.architecture or X86_64) == wanted.architecture
        and row.cpus <= (wanted.max_cpus or row.cpus)
        and matches(row.name, *wanted.match)
        and not matches(row.name, *wanted.exclude)
    )


def catalog_pools(settings: Settings, cloud: str) -> dict[str, Pool]:
    return {name: pool for name, pool in settings.pools.items() if pool.catalog and pool.cloud == cloud}


def sizes_of(pool: Pool, catalog: Catalog) -> dict[str, Size]:
    """Return the priced sizes that the pool's `catalog` selects."""
    assert pool.catalog
    rows = [row for row in catalog.rows if row.price and is_name(row.name) and selects(pool.catalog, row)]
    if "on_demand" not in pool.markets and not any(row.spot_price for row in rows):
        # The pool could buy nothing otherwise, and the on-demand price is about the most that spot costs.
        rows = [row._replace(spot_price=row.price) for row in rows]
    return {row.name: size for row in rows if (size := _size(row, pool.catalog))}


def with_sizes(settings: Settings, sizes: dict[str, dict[str, Size]]) -> Settings:
    """Return the settings with other sizes in the pools that are named."""
    changed = {name: settings.pools[name].model_copy(update={"sizes": each}) for name, each in sizes.items()}
    return settings.model_copy(update={"pools": settings.pools | changed})


def why_empty(name: str, wanted: CatalogFilter, catalog: Catalog) -> ConfigProblem:
    """Return the problem of a pool that selects no size. It names the key that leaves none."""
    key, cure = ("pools", name, "catalog"), "`nodemanager sizes` lists what the cloud sells"
    where = "the cloud's catalog"
    if catalog.bundled:
        where = "the bundled list"
        cure += ", and a size that only this list lacks is known once the daemon has run"
    if not (rows := [row for row in catalog.rows if row.price]):
        return ConfigProblem(key, f"{where} has no price for this region; correct the region; {cure}")
    if not (rows := [row for row in rows if matches(row.name, *wanted.match)]):
        patterns = ", ".join(wanted.match)[:200]
        return ConfigProblem((*key, "match"), f"no priced size in {where} matches {patterns!r}; {cure}")
    if not (rows := [row for row in rows if not matches(row.name, *wanted.exclude)]):
        return ConfigProblem((*key, "exclude"), "leaves none of the sizes that match; exclude fewer")
    other = rows[0].architecture or X86_64
    if not (rows := [row for row in rows if (row.architecture or X86_64) == wanted.architecture]):
        message = f"no size that matches in {where} is {wanted.architecture}; match others, or use {other}"
        return ConfigProblem((*key, "architecture"), message)
    fewest = min(row.cpus for row in rows)
    return ConfigProblem((*key, "max_cpus"), f"the smallest size that matches has {fewest} CPUs; raise it")


def idle_patterns(name: str, pool: Pool) -> Iterator[ConfigProblem]:
    """Yield a problem for each of the pool's patterns that gives it no size."""
    for pattern in pool.catalog.match if pool.catalog else ():
        if not any(matches(size, pattern) for size in pool.sizes):
            message = f"{pattern[:200]!r} gives the pool no size; correct it from `nodemanager sizes`"
            yield ConfigProblem(("pools", name, "catalog", "match"), message)


def _size(row: CatalogRow, wanted: CatalogFilter) -> Size | None:
    """Return the row as a size, or None if no node could be made of it."""
    shares = wanted.interruptions if isinstance(wanted.interruptions, dict) else {"*": wanted.interruptions}
    stated = next((share for pattern, share in shares.items() if matches(row.name, pattern)), None)
    try:
        return Size(
            cpus=row.cpus,
            cores=row.cores if row.cores and row.cpus % row.cores == 0 else None,
            memory=row.memory_mib,
            gpus=row.gpus,
            gpu_type=row.gpu_type if row.gpus else None,
            scratch=row.scratch_gb * 1024,
            price=row.price or 0,
            spot_price=row.spot_price,
            interruptions=stated if row.interruptions is None else row.interruptions,
        )
    except ValidationError:
        return None
