"""A made-up catalog, and a modelled site whose daemon keeps it current."""

from functools import partial

from nodemanager import app, configuration
from nodemanager.actors.catalog import Catalogs
from nodemanager.clouds import catalog_file
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.simulator.world import World
from tests.support.worlds import GRACE, IMAGE, ON_EC2

ROWS = [
    CatalogRow("a.large", 8, 4, 32768, price=0.4, architecture="x86_64", spot_price=0.12),
    CatalogRow("a.small", 2, 1, 8192, price=0.1, architecture="x86_64", spot_price=0.03),
    CatalogRow("arm.small", 2, 2, 8192, price=0.08, architecture="arm64"),
    CatalogRow("b.small", 2, 1, 4096, price=0.11, architecture="x86_64", spot_price=0.04),
    CatalogRow("g.large", 8, 4, 32768, 1, 0, 1.0, "x86_64", "t4", 0.3, 0.2),
]
"""`a.small` dominates `b.small`."""


def answer(rows=ROWS, **changes):
    """Return a cloud's answer. `a_small={"price": 1}` changes that row, and `a_small=None` leaves it out."""
    changes = {name.replace("_", "."): fields for name, fields in changes.items()}
    kept = [
        row._replace(**changes.get(row.name, {})) for row in rows if changes.get(row.name, {}) is not None
    ]
    return Catalog(kept, "Prices are the test's.")


def save(state_dir, catalog=None, place="ec2 us-east-1"):
    catalog_file.write(state_dir / "catalog-site.json", place, catalog or answer())


def catalog_config(state_dir, limits=None, **pool):
    return {
        "cluster": "lab",
        "state_dir": str(state_dir),
        "clouds": ON_EC2,
        "limits": {"max_nodes": 10, **(limits or {})},
        "policy": {"idle_grace": GRACE},
        "pools": {"cpu": {"cloud": "site", "launch": IMAGE, "catalog": {}, **pool}},
    }


class CatalogWorld(World):
    """The real refresher asks the EC2 driver, which gives or raises `answer`. A start loads the file anew."""

    def __init__(self, state_dir, monkeypatch, **config):
        save(state_dir)
        self.answer, self.asked_at = answer(), []
        self._config = catalog_config(state_dir, **config)
        monkeypatch.setattr("nodemanager.clouds.ec2.driver.Ec2.catalog", lambda _: self._give())
        super().__init__(configuration.from_mapping(self._config), partitions={"batch": None})
        monkeypatch.setattr(CatalogRefresher, "age_s", lambda _: self.now - max(self.asked_at, default=-1e9))

    def _give(self):
        self.asked_at.append(self.now)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def start(self, settings=None):
        self.settings = settings or configuration.from_mapping(self._config)
        self._fill_catalogs()
        refresher = CatalogRefresher(self.settings, "site")
        refresher.save_from_now_on()
        catalogs = Catalogs(
            {"site": refresher}, lambda new: self.loop.call_later(0, partial(self.restart, new))
        )
        seed = self._daemon_seeds.getrandbits(64)
        self.service = app.start(
            self.settings, self.ports(), self.loop, seed=seed, latency=self.latency, catalogs=catalogs
        )
        return self.service

    def refresh(self, new_answer):
        """Run until the daemon has been given this answer."""
        self.answer, asked = new_answer, len(self.asked_at)
        self.run_until(lambda: len(self.asked_at) > asked)
        self.run_for(5)

    def prices(self):
        return {offer.key.size: offer.price for offer in self.service.view().offers if not offer.key.spot}

    def templates(self):
        return sorted({key.size for key in self.scheduler.snapshot().partitions})
