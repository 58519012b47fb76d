"""Keeps a cloud's last good catalog, and brings it up to date from the cloud."""

import math
import threading
import time
from pkgutil import resolve_name
from typing import Any

from nodemanager import clouds
from nodemanager.clouds import catalog_file
from nodemanager.clouds.base import Driver
from nodemanager.clouds.catalog_review import review
from nodemanager.clouds.fields import PricedCloudSettings
from nodemanager.model.catalog import Catalog, CatalogRow
from nodemanager.model.errors import CloudError
from nodemanager.settings.pool_sizes import catalog_pools, selects
from nodemanager.settings.schema import CloudSettings, Settings

_SAVING = threading.Lock()
"""Shared, because after a reload the old refresher may still end a call, and write the same file."""


def _bundled(cloud: CloudSettings) -> Catalog:
    """Return the bundled list. The cloud has never listed its sizes, so any answer replaces them."""
    function = clouds.provider(cloud.provider).bundled_catalog
    assert function
    catalog: Catalog = resolve_name(function)(cloud)
    return catalog._replace(missing_since={row.name: 0.0 for row in catalog.rows})


class CatalogRefresher:
    """The CatalogSource of one cloud. It starts from the saved catalog, or else from the bundled list."""

    def __init__(self, settings: Settings, cloud: str) -> None:
        self._settings, self._cloud = settings, cloud
        self._pools = catalog_pools(settings, cloud).values()
        own = settings.clouds[cloud]
        self.currency = own.price_currency() if isinstance(own, PricedCloudSettings) else "USD"
        self._path, self._place = settings.state_dir / f"catalog-{cloud}.json", own.place()
        self.latest = catalog_file.read(self._path, self._place) or _bundled(own)
        self._driver: Driver[Any, Any] | None = None
        self._asking = threading.Lock()
        self._asked_at_mono = -math.inf
        self._saves = False

    def age_s(self) -> float:
        return time.monotonic() - self._asked_at_mono

    def refresh(self) -> Catalog:
        with self._asking:
            self._driver = self._driver or clouds.connect(self._settings, self._cloud)
            try:
                self.latest = self.reviewed(self._driver.catalog() or Catalog((), ""))
            except CloudError as error:
                self.latest = self.latest._replace(failure=str(error))
            self._asked_at_mono = time.monotonic()
            self._save()
            return self.latest

    def reviewed(self, answer: Catalog) -> Catalog:
        """Return the last good catalog with what can be believed of a driver's answer."""
        buys_spot = any("spot" in pool.markets for pool in self._pools)
        return review(self.latest, answer, self._is_bought, buys_spot, time.time(), self.currency)

    def save_from_now_on(self) -> None:
        """Save each catalog that the cloud has given or gives. Only the holder of `state_dir`'s lock may."""
        was_saving, self._saves = self._saves, True
        if not was_saving and self.age_s() < math.inf:
            self._save()

    def _save(self) -> None:
        is_from_cloud = len(self.latest.rows) > len(self.latest.missing_since)
        if not self._saves or not is_from_cloud:
            return
        with _SAVING:
            try:
                catalog_file.write(self._path, self._place, self.latest)
            except OSError as error:
                unsaved = f"cannot write {self._path}: {error.strerror}"
                self.latest = self.latest._replace(failure=self.latest.failure or unsaved)

    def _is_bought(self, row: CatalogRow) -> bool:
        return any(pool.catalog and selects(pool.catalog, row) for pool in self._pools)
