"""Loads the whole configuration, with each provider and scheduler validating its own sections."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from nodemanager import clouds, schedulers
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.files.text import quoted
from nodemanager.model.catalog import Catalog
from nodemanager.model.errors import InputError
from nodemanager.settings.catalog import MAX_SIZES, CatalogFile, read_catalog_file
from nodemanager.settings.consistency import contradictions
from nodemanager.settings.document import Document, Key, read_document
from nodemanager.settings.doubts import doubts
from nodemanager.settings.pool_sizes import catalog_pools, idle_patterns, sizes_of, why_empty, with_sizes
from nodemanager.settings.problems import ConfigProblem, describe, nearest, suggest
from nodemanager.settings.schema import Policy, SchedulerSettings, Section, Settings, Size

MAX_PROBLEMS_SHOWN = 20
_MAX_PROBLEMS_SOUGHT = 200
_FIRST_CATALOG_WAIT_S = 20.0
"""How long a daemon waits for a cloud's first prices. It then uses the bundled ones until they come."""

S = TypeVar("S", bound=Section)


class Loaded(NamedTuple):
    """A configuration for the commands that call the clouds."""

    settings: Settings
    warnings: list[str]
    catalogs: Mapping[str, CatalogRefresher]
    """The catalog of each cloud that has a pool with `catalog`."""


def load(path: Path | str) -> Settings:
    """Load a configuration file, with its paths relative to it. This calls no cloud.

    Prints a warning if a pool's prices are the bundled ones. Raises InputError, with a line for each problem.
    """
    path = Path(path)
    reader = _Reader(read_document(path), path.absolute().parent)
    settings = reader.settings()
    for line in reader.lines(reader.catalog_warnings):
        print(f"warning: {line}", file=sys.stderr)
    return settings


def load_with_warnings(path: Path) -> tuple[Settings, list[str]]:
    """Do as `load` does, but return the warnings, with one for each setting that cannot have its effect."""
    return from_document(read_document(path))


def from_document(document: Document) -> tuple[Settings, list[str]]:
    """Do as `load_with_warnings` does, for a file that has been read."""
    reader = _Reader(document, document.path.absolute().parent if document.path else Path.cwd())
    settings = reader.settings()
    return settings, reader.warnings(settings)


def load_live(path: Path, wait_s: float = _FIRST_CATALOG_WAIT_S, *, ask_always: bool = False) -> Loaded:
    """Load a configuration, and wait so long for each cloud that has no saved prices to give them.

    A pool that the bundled list has no size for is left empty, since the cloud may yet have some.
    """

    def ask(refresher: CatalogRefresher) -> None:
        if ask_always or refresher.latest.bundled:
            thread = threading.Thread(target=refresher.refresh, name="catalog", daemon=True)
            thread.start()
            thread.join(wait_s)

    reader = _Reader(read_document(path), path.absolute().parent, ask=ask)
    settings = reader.settings()
    return Loaded(settings, reader.warnings(settings), reader.catalogs)


def load_without_catalogs(path: Path) -> Settings:
    """Load a configuration for `nodemanager sizes`, whose size catalogs may not exist yet.

    A pool that names a CSV file gets one made-up size instead, and a pool with `catalog` gets none.
    """
    stand_in = {"none": Size(cpus=1, memory=1024, price=1e-9, spot_price=1e-9)}
    reader = _Reader(read_document(path), path.absolute().parent, lambda _: CatalogFile(stand_in, [], set()))
    return reader.settings(fill_pools=False)


def from_mapping(data: Mapping[str, Any]) -> Settings:
    """Validate a configuration's values as `load` does. Paths are relative to the working directory."""
    return _Reader(Document(dict(data)), Path.cwd()).settings()


class _Reader:
    """Validates one document and collects its problems.

    The sections whose type depends on other keys (the scheduler, each cloud, each `launch`) go first.
    """

    def __init__(
        self,
        document: Document,
        folder: Path,
        catalog: Callable[[Path], CatalogFile] = read_catalog_file,
        ask: Callable[[CatalogRefresher], None] | None = None,
    ) -> None:
        """`ask` may bring a cloud's catalog up to date before it is used."""
        self._ask = ask
        self.catalogs: dict[str, CatalogRefresher] = {}
        self.catalog_warnings: list[ConfigProblem] = []
        self._document, self._folder, self._read_catalog = document, folder, cache(catalog)
        self._files: dict[Path, CatalogFile] = {}
        self._problems: list[ConfigProblem] = []
        self._sizes_read = 0
        self._reported: list[Key] = []
        """The keys whose problem has been reported, so that it is not reported again."""

    def warnings(self, settings: Settings) -> list[str]:
        """Return the warnings about the settings that were read, and about their price lists."""
        files = self._files.items()
        listed = [f"{path}: {line}" for path, file in files for line in file.warnings(settings.currency)]
        return [*self.lines([*self.catalog_warnings, *doubts(settings)]), *listed]

    def settings(self, *, fill_pools: bool = True) -> Settings:
        data = self._document.data
        if not isinstance(data, dict):
            needs = "holds no settings; it needs `cluster`, `clouds`, `pools` and `limits`"
            raise self._refusal([ConfigProblem((), f"{needs}, as `nodemanager init` prints them")])
        typed = {**data, "scheduler": self._scheduler(data.get("scheduler"))}
        self._replace_each(typed, "clouds", self._cloud)
        self._replace_each(typed, "pools", self._pool)
        settings = self._validate(Settings, typed, ())
        if settings is None or self._problems:
            raise self._refusal(self._problems)
        settings = _with_merged_policies(settings)
        if problems := list(_without_prices(settings)):
            raise self._refusal(problems)
        for cloud in settings.clouds:
            if fill_pools and catalog_pools(settings, cloud):
                settings = self._filled(settings, cloud)
        if problems := [*self._problems, *_unsold_markets(settings), *contradictions(settings)]:
            raise self._refusal(problems)
        return settings

    def lines(self, problems: list[ConfigProblem]) -> list[str]:
        return _lines(self._document, problems)

    def _filled(self, settings: Settings, cloud: str) -> Settings:
        """Return the settings with the sizes of this cloud's `catalog` pools."""
        refresher = self.catalogs[cloud] = CatalogRefresher(settings, cloud)
        if self._ask:
            self._ask(refresher)
        catalog, pools = refresher.latest, catalog_pools(settings, cloud)
        settings = with_sizes(settings, {name: sizes_of(pool, catalog) for name, pool in pools.items()})
        for name, pool in catalog_pools(settings, cloud).items():
            if pool.catalog and not pool.sizes:
                found = self.catalog_warnings if self._ask and catalog.bundled else self._problems
                found.append(why_empty(name, pool.catalog, catalog))
            elif not catalog.bundled:
                self.catalog_warnings += idle_patterns(name, pool)
        if catalog.bundled:
            self.catalog_warnings.append(_bundled_warning(cloud, catalog))
        return settings

    def _scheduler(self, data: Any) -> Any:
        data = {} if data is None else data
        if not isinstance(data, dict):
            return data
        name = data.get("type") or SchedulerSettings().type
        if not self._is_among(name, schedulers.scheduler_names(), ("scheduler", "type")):
            return {}
        return self._validate(schedulers.settings_type(name), {**data, "type": name}, ("scheduler",))

    def _cloud(self, name: str, data: dict[str, Any]) -> Any:
        key = ("clouds", name)
        if (provider := data.get("provider")) is None:
            if misspelt := nearest("provider", map(str, data), 0.8):
                problem = ConfigProblem((*key, misspelt), "unknown key; did you mean `provider`?")
            else:
                problem = ConfigProblem(
                    (*key, "provider"), f"is required; {suggest('', clouds.provider_names())}"
                )
            self._problems.append(problem)
        elif clouds.is_provider(provider):
            return self._validate(clouds.provider(provider).cloud_settings, data, key)
        else:
            self._report_unknown(provider, clouds.provider_names(), (*key, "provider"))
        self._reported.append(key)
        return None

    def _pool(self, name: str, data: dict[str, Any]) -> Any:
        pool = {**data, "launch": self._launch(name, data)}
        if isinstance(catalog := data.get("sizes"), str | Path):
            key = ("pools", name, "sizes")
            try:
                path = self._folder / catalog
                self._files[path] = self._read_catalog(path)
                pool["sizes"] = self._files[path].sizes
                self._sizes_read += len(pool["sizes"])
            except InputError as error:
                self._problems.append(ConfigProblem(key, str(error)))
                self._reported.append(key)
            if self._sizes_read > MAX_SIZES:
                limit = f"the catalogs of all pools come to over {MAX_SIZES:,} sizes, the limit"
                raise self._refusal([ConfigProblem(key, f"{limit}; keep only the sizes that you would buy")])
        return pool

    def _launch(self, name: str, pool: dict[str, Any]) -> Any:
        known, cloud = self._document.data.get("clouds"), pool.get("cloud")
        if not isinstance(known, dict) or not known or cloud is None:
            return None
        if not self._is_among(str(cloud), known, ("pools", name, "cloud")):
            return None
        section = known[str(cloud)]
        provider = section.get("provider") if isinstance(section, dict) else None
        if not isinstance(provider, str) or not clouds.is_provider(provider):
            return None
        data = {} if pool.get("launch") is None else pool["launch"]
        return self._validate(clouds.provider(provider).launch_settings, data, ("pools", name, "launch"))

    def _is_among(self, value: object, choices: Collection[str], key: Key) -> bool:
        if isinstance(value, str) and value in choices:
            return True
        self._report_unknown(value, choices, key)
        return False

    def _report_unknown(self, value: object, choices: Collection[str], key: Key) -> None:
        self._problems.append(
            ConfigProblem(key, f"there is no {quoted(value)}; {suggest(str(value), choices)}")
        )
        self._reported.append(key)

    def _validate(self, section: type[S], data: object, key: Key) -> S | None:
        try:
            return section.model_validate(data, context={"folder": self._folder})
        except ValidationError as error:
            self._problems += [
                each for each in describe(error, section, key) if each.key not in self._reported
            ]
            self._reported.append(key)
            return None

    def _replace_each(
        self, data: dict[str, Any], key: str, convert: Callable[[str, dict[str, Any]], Any]
    ) -> None:
        if not isinstance(named := data.get(key), dict):
            return
        data[key] = dict(named)
        for name, part in named.items():
            if isinstance(part, dict):
                data[key][name] = convert(name, part)
            if len(self._problems) > _MAX_PROBLEMS_SOUGHT:
                raise self._refusal(self._problems)

    def _refusal(self, problems: list[ConfigProblem]) -> InputError:
        return InputError("\n".join(_lines(self._document, problems)))


def _lines(document: Document, problems: list[ConfigProblem]) -> list[str]:
    lines = [
        f"{document.path}:{document.line_of(problem.key)}: {problem}" if document.path else str(problem)
        for problem in sorted(problems, key=lambda problem: document.line_of(problem.key))
    ]
    if len(lines) > MAX_PROBLEMS_SHOWN:
        lines[MAX_PROBLEMS_SHOWN:] = ["and more; fix these first"]
    return lines


def _with_merged_policies(settings: Settings) -> Settings:
    """Fill in each pool's policy from the top-level one."""

    def merged(own: Policy) -> Policy:
        return settings.policy.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    pools = {
        name: pool.model_copy(update={"policy": merged(pool.policy)}) for name, pool in settings.pools.items()
    }
    return settings.model_copy(update={"pools": pools})


def _bundled_warning(cloud: str, catalog: Catalog) -> ConfigProblem:
    message = "no prices from this cloud are saved yet, so a dated list is used, which lacks newer sizes"
    return ConfigProblem(("clouds", cloud), f"{message} and spot prices. {catalog.price_source}")


def _without_prices(settings: Settings) -> Iterator[ConfigProblem]:
    for name, pool in settings.pools.items():
        provider = settings.clouds[pool.cloud].provider
        if pool.catalog and not clouds.provider(provider).bundled_catalog:
            cure = "list the pool's sizes, with their prices, under `sizes` instead"
            yield ConfigProblem(("pools", name, "catalog"), f"the {provider} provider has no prices; {cure}")


def _unsold_markets(settings: Settings) -> Iterator[ConfigProblem]:
    for name, pool in settings.pools.items():
        try:
            clouds.provider(settings.clouds[pool.cloud].provider).check_markets(pool.markets)
        except ValueError as error:
            yield ConfigProblem(("pools", name, "markets"), str(error))
        # The keys that a `command` pool hands to its program mean what that program says.
        if (
            "reservation" in type(pool.launch).model_fields
            and pool.launch.is_prepaid()
            and "spot" in pool.markets
        ):
            cure = "a pool with `launch.reservation` cannot buy spot; make another pool for that"
            yield ConfigProblem(("pools", name, "markets"), cure)
