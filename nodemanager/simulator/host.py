"""A machine that runs a daemon with a lease and a journal of its own. Several can share one World."""

from random import Random

from nodemanager import app
from nodemanager.actors.lease import Lease
from nodemanager.actors.runtime.actor import Runtime
from nodemanager.journal import MemoryJournal
from nodemanager.simulator.fakes.kubernetes import ModelKubernetes
from nodemanager.simulator.fakes.lease import ModelLease
from nodemanager.simulator.world import World


class Host:
    """One of a World's daemons. Use hosts in place of `World.start`, whose daemon takes no lease."""

    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.journal = MemoryJournal()
        self.store = ModelLease(world.scheduler, atomic=isinstance(world.scheduler, ModelKubernetes))
        self.service: app.Service | None = None
        self.lease: Lease | None = None
        self._seeds = Random(f"{world.seed} host {name}")

    @property
    def acts(self) -> bool:
        return self.lease is not None and self.lease.standby() is None

    def ports(self) -> app.Ports:
        """Return the ports that the daemon is given, at each start of its actors."""
        return app.Ports(self.world.scheduler, self.world.clouds, self.journal)

    def latency(self, worker_pool: str) -> tuple[float, float]:
        return self.world.latency(worker_pool)

    def start(self) -> None:
        runtime = Runtime(self.world.loop, latency=self.latency)
        duration_s = self.world.settings.scheduler.lease_duration
        self.lease = Lease(runtime, self.store, self.name, duration_s, self.reload)
        self.reload()

    def reload(self) -> None:
        """Replace the actors, and keep the lease."""
        if self.service:
            self.service.halt()
            self.service = None
        settings, loop, seed = self.world.settings, self.world.loop, self._seeds.getrandbits(64)
        self.service = app.start(
            settings, self.ports(), loop, seed=seed, latency=self.latency, lease=self.lease
        )

    def stop(self) -> None:
        """Stop the daemon as SIGTERM does, which releases the lease."""
        if self.lease:
            self.lease.last_word()()
        self.kill()

    def kill(self) -> None:
        """Stop the daemon as `kill -9` does."""
        if self.lease and self.service:
            self.lease.halt()
            self.service.halt()
        self.lease = self.service = None
