"""A chaos run with a second daemon and a second site, and the checks of promise 11 that they need."""

import math
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import ClassVar

from nodemanager import app
from nodemanager.model.errors import SchedulerError
from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.host import Host
from tests.chaos import scenario
from tests.chaos.simulation import RESTART_WITHIN_S, Simulation

PAIR_EVERY = 5
"""One seed in so many has two daemons."""
OTHER_SITE = "another"
_CHANGES = ("apply", "advertise", "annotate", "steer", "launch", "terminate")


def simulation_of(seed, **options):
    return (PairSimulation if seed % PAIR_EVERY == PAIR_EVERY - 1 else Simulation)(seed, **options)


def second_daemon(world, random):
    """Start the other daemon, and maybe do something to the one that acts."""
    holder = world.holder
    for host in world.hosts:
        if host is not holder and not host.service:
            host.start()
    what = random.choice(
        ["starts", "holder stops", "holder is killed", "holder is cut off", "lease write lands late"]
    )
    world.fired[f"second daemon: {what}"] += 1
    world.narrate(f"second daemon: {what}")
    if what == "lease write lands late":
        holder.next_lease_write_takes_s = random.uniform(5, 150)
    elif what == "holder is cut off":
        holder.store.reachable = False
        return partial(setattr, holder.store, "reachable", True)
    elif what != "starts":
        (holder.stop if what == "holder stops" else holder.kill)()
        return lambda: holder.service or holder.start()
    return None


def another_sites_vm(world, random):
    world.fired["another scheduler's VM"] += 1
    name = f"chaos-theirs{random.getrandbits(32):x}-0"
    vm = Vm("", name, VmState.RUNNING, 0.0, "cpu", "small", scheduler=OTHER_SITE)
    world.cloud.add_vm(vm, as_tagged=True)


class PairSimulation(Simulation):
    """A Simulation whose daemons take a lease. Its `service`, `journal` and `observer` are the holder's."""

    FAULTS: ClassVar = Simulation.FAULTS | {each.__name__: each for each in (second_daemon, another_sites_vm)}

    def __init__(self, seed, **options):
        self.holder = None
        """The host that last started its actors with the lease."""
        super().__init__(seed, **options)
        self.hosts = [_WatchedHost(self, "first"), _WatchedHost(self, "second")]
        self.holder = self.hosts[0]
        random = Random(f"{seed} pair")
        self.latencies["lease"] = random.choice([(0.0, 0.0), (0.05, 0.05), (0.4, 0.4)])
        for index, name in enumerate(["second_daemon"] * random.randint(2, 8) + ["another_sites_vm"]):
            at, seconds = random.uniform(0, scenario.ARRIVALS_S), random.choice([8, 70, 150, 500])
            self.loop.call_at(at, partial(self._begin, name, seconds, Random(f"{seed} pair {index}")))
            self._faults_end_mono = max(self._faults_end_mono, at + seconds + 2 * RESTART_WITHIN_S)

    @property
    def service(self):
        return self.holder.service

    @service.setter
    def service(self, _):
        """Only a host starts and stops its daemon."""

    @property
    def journal(self):
        return self.holder.journal

    @journal.setter
    def journal(self, journal):
        if self.holder:
            self.holder.journal = journal

    @property
    def instances(self):
        return [each for each in super().instances if each.vm.scheduler != OTHER_SITE]

    @property
    def alive(self):
        return [each for each in super().alive if each.vm.scheduler != OTHER_SITE]

    def start(self, settings=None):
        if settings:
            self.settings = settings
            self._fill_catalogs()
            for host in self.hosts:
                if host.service:
                    host.reload()
        self.holder.start()
        return self.service

    def kill(self):
        self.holder.kill()

    def _heal(self):
        # Commands go to the daemon that acts, and a change of holder may still be under way.
        self._run_checked(self.now + 600, lambda: self.holder.acts)
        super()._heal()


class _WatchedHost(Host):
    """A Host whose daemon the checker watches, and whose changes are checked against promise 11."""

    def __init__(self, world, name):
        super().__init__(world, name)
        self.observer = None
        self.wrote_lease_mono = self.acted_mono = -math.inf
        self.next_lease_write_takes_s = 0.0
        self.store.write = partial(self._write_lease, self.store.write)

    def _write_lease(self, write, record):
        delay_s, self.next_lease_write_takes_s = self.next_lease_write_takes_s, 0.0
        if delay_s and not self.store.atomic:
            self.world.loop.call_later(delay_s, partial(setattr, self.world.scheduler, "lease", record))
            raise SchedulerError("the write timed out, and will land later")
        write(record)
        self.wrote_lease_mono = self.world.now

    @contextmanager
    def _as_holder(self, stays=False):
        world = self.world
        before, world.holder, world.observer = (world.holder, world.observer), self, self.observer
        yield
        if not stays:
            world.holder, world.observer = before

    def ports(self):
        with self._as_holder(stays=self.world.holder is self or self.lease.is_held()):
            scheduler, clouds, journal = self.world.ports()
            self.observer = self.world.observer
        clouds = {name: _ChangeTap(self, cloud) for name, cloud in clouds.items()}
        return app.Ports(_ChangeTap(self, scheduler), clouds, journal)

    def latency(self, worker_pool):
        if worker_pool == "lease":
            return self.world.latencies["lease"]
        with self._as_holder():
            return self.world.latency(worker_pool)

    def acting(self, call, *arguments):
        """Check promise 11: the daemons take turns by the lease, and end no other scheduler's VM."""
        world = self.world
        for other in world.hosts:
            if other is not self and other.acted_mono > self.wrote_lease_mono:
                what = f"{self.name} called {call}, though {other.name} has acted since it held the lease"
                world.checker.broken(11, what)
        self.acted_mono = world.now
        for vm in arguments[0] if call == "terminate" else ():
            if vm.scheduler == OTHER_SITE:
                world.checker.broken(11, f"{vm.name} was terminated, and is another scheduler's")


class _ChangeTap:
    """Shows the host each call that changes the scheduler or a cloud."""

    def __init__(self, host, port):
        self._host, self._port = host, port

    def __getattr__(self, name):
        method = getattr(self._port, name)

        def checked(*arguments):
            self._host.acting(name, *arguments)
            return method(*arguments)

        return checked if name in _CHANGES else method
