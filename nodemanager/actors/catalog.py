"""The catalog actor, which asks one cloud for its sizes and prices about once an hour."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from nodemanager.actors.runtime.actor import Actor, Alarm, Ref, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core.events import CatalogRead
from nodemanager.files.durations import format_duration
from nodemanager.model.catalog import Catalog
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.ports import CatalogSource
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.settings.schema import Settings

REFRESH_S = 3600.0
_FIRST_RETRY_S = 60.0
_OVERDUE_S = 900.0


class Catalogs(NamedTuple):
    """What a daemon needs in order to keep its `catalog` pools current."""

    sources: Mapping[str, CatalogSource]
    """The source for each cloud that has such a pool."""
    restart_with: Callable[[Settings], None]
    """Soon replaces the daemon by one with these settings, which have new sizes."""


class CatalogActor(Actor):
    """One for each cloud that has a `catalog` pool. It has its own worker, and so delays no other call."""

    def __init__(self, runtime: Runtime, daemon: Ref, cloud: str, source: CatalogSource) -> None:
        super().__init__(runtime)
        self._daemon, self._cloud, self._source = daemon, cloud, source
        # A refresh is many calls in a row, and the daemon can do without it, so it must not end the process.
        self._worker = WorkerPool(self, f"catalog:{cloud}", watched=False)
        self._failures = 0
        self._refresh_timer = Alarm(self, self._refresh)
        self._overdue_timer = Alarm(self, self._on_overdue)

    def on_start(self) -> None:
        self._publish(self._source.latest, self._source.age_s())

    def _refresh(self) -> None:
        self._overdue_timer.set(self.clock.monotonic() + _OVERDUE_S)
        self._worker.call(self._source.refresh, self._on_refreshed)

    def _on_refreshed(self, outcome: Catalog | NodeManagerError) -> None:
        self._overdue_timer.clear()
        if isinstance(outcome, NodeManagerError):
            outcome = self._source.latest._replace(failure=str(outcome))
        self._publish(outcome, 0.0)

    def _on_overdue(self) -> None:
        failure = f"the cloud has not answered in {format_duration(_OVERDUE_S)}"
        self._daemon.tell(CatalogRead(self._cloud, self._source.latest._replace(failure=failure)))

    def _publish(self, catalog: Catalog, age_s: float) -> None:
        self._daemon.tell(CatalogRead(self._cloud, catalog))
        self._failures = self._failures + 1 if catalog.failure else 0
        wait_s = REFRESH_S
        if self._failures:
            wait_s = backoff_s(self._failures - 1, _FIRST_RETRY_S, REFRESH_S, self.runtime.random)
        self._refresh_timer.set(self.clock.monotonic() + max(wait_s - age_s, 0))
