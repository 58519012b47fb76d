"""A modelled site on a virtual clock: a scheduler, its clouds, a journal, and the real daemon."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any

from nodemanager import app
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.journal import MemoryJournal
from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Machine, OfferKey, Resources, cluster_feature
from nodemanager.model.machines import gpus as gpu_devices
from nodemanager.model.ports import NoJournal
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import Vm, VmState
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.cloud import ModelCloud, Product
from nodemanager.simulator.fakes.cloud.instances import BootTime
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.fakes.cloud.state import Instance
from nodemanager.simulator.fakes.kubernetes import ModelKubernetes
from nodemanager.simulator.fakes.slurm.scheduler import ModelScheduler
from nodemanager.simulator.fakes.slurm.state import Agent, Delays, Task

EPOCH = 1_767_225_600.0
"""The start of 2026, in UTC."""
_JOB_FIELDS = ("copies", "user", "account", "time_limit", "begin_at", "not_ready", "quotas")


class World:
    """A modelled site in which a test or a replay starts the daemon, submits jobs and lets time pass.

    The same seed and the same calls give the same run. Faults are set on `scheduler` and `cloud`.
    """

    def __init__(
        self,
        settings: Settings,
        seed: int = 0,
        *,
        boot_time: BootTime = 90.0,
        termination_time: float = 30.0,
        delays: Delays | None = None,
        partitions: Mapping[str, str | None] | None = None,
        memory_scaling: float | None = None,
        epoch: float = EPOCH,
        kubernetes: bool = False,
        market: SpotMarket | None = None,
        has_journal: bool = True,
    ) -> None:
        """Build the site, with no daemon running yet.

        `memory_scaling` makes nodes report a different share of their memory than the settings expect. With
        `kubernetes`, nodes start and drain as they do there.
        """
        self.settings, self.seed = settings, seed
        self.loop = VirtualLoop(epoch)
        scheduler_type = ModelKubernetes if kubernetes else ModelScheduler
        self.scheduler = scheduler_type(self.loop, settings.cluster, delays, partitions)
        self.clouds = {
            name: ModelCloud(name, self.loop, self.scheduler, Random(f"{seed} cloud {name}"))
            for name in settings.clouds
        }
        for cloud in self.clouds.values():
            cloud.boot_time, cloud.termination_time = boot_time, termination_time
            cloud.market = market
        self.cloud = next(iter(self.clouds.values()))
        self.journal, self._has_journal = MemoryJournal(), has_journal
        self.service: app.Service | None = None
        self.latencies: dict[str, tuple[float, float]] = {}
        """The seconds before and after a call takes effect, by worker pool ("launch:aws") or kind ("launch").
        """
        self._hangs: dict[str, tuple[float, float]] = {}
        self._memory_scaling = memory_scaling
        self._daemon_seeds = Random(f"{seed} daemon")
        self._job_ids = itertools.count(1)
        self._fill_catalogs()

    @property
    def now(self) -> float:
        return self.loop.monotonic()

    @property
    def instances(self) -> list[Instance]:
        """Every VM of ours that has ever existed."""
        return [each for cloud in self.clouds.values() for each in cloud.instances if each.ours]

    @property
    def alive(self) -> list[Instance]:
        return [each for cloud in self.clouds.values() for each in cloud.alive.values() if each.ours]

    def bill(self) -> float:
        return sum(cloud.bill() for cloud in self.clouds.values())

    def settled(self) -> bool:
        """Return whether every job has ended and every VM of ours is gone."""
        return not self.scheduler.unfinished and not self.alive

    def ports(self) -> app.Ports:
        """Return the ports that the daemon is given.

        Override this to watch its calls, or to make them fail.
        """
        return app.Ports(self.scheduler, self.clouds, self.journal if self._has_journal else NoJournal())

    def start(self, settings: Settings | None = None, *, dry_run: bool = False) -> app.Service:
        if settings:
            self.settings = settings
            self._fill_catalogs()
        seed = self._daemon_seeds.getrandbits(64)
        self.service = app.start(
            self.settings, self.ports(), self.loop, seed=seed, latency=self.latency, dry_run=dry_run
        )
        return self.service

    def kill(self) -> None:
        """Stop the daemon as `kill -9` does. Calls that it has already sent may still take effect."""
        if self.service:
            self.service.halt()
            self.service = None

    def restart(self, settings: Settings | None = None, *, lose_journal: bool = False) -> app.Service:
        self.kill()
        if lose_journal:
            self.journal = MemoryJournal()
        return self.start(settings)

    def run_for(self, seconds: float) -> None:
        self.loop.run_for(seconds)

    def run_until(self, condition: Callable[[], object], timeout: float = 86400.0) -> None:
        """Run until the condition first holds, or raise TimeoutError after `timeout` modelled seconds."""
        deadline = self.now + timeout
        self.loop.run_for(0)
        while not condition():
            if self.now >= deadline:
                raise TimeoutError(f"it has not happened within {timeout:g} modelled seconds")
            self.loop.run_until(min(self.loop.next_due(), deadline))

    def latency(self, worker_pool: str) -> tuple[float, float]:
        kind = worker_pool.partition(":")[0]
        hang = self._hangs.pop(worker_pool, None) or self._hangs.pop(kind, None)
        if hang:
            self.cloud.fired[f"hung call: {kind}"] += 1
            return hang
        return self.latencies.get(worker_pool) or self.latencies.get(kind) or (0.0, 0.0)

    def hang(self, worker_pool: str, before: float = 0.0, after: float = 0.0) -> None:
        """Delay the next call by that worker pool ("launch:aws"), or by any pool of that kind ("launch")."""
        self._hangs[worker_pool] = before, after

    def submit(
        self,
        runtime: float = 60.0,
        *,
        cpus: int = 1,
        memory_mib: int = 500,
        gpus: int = 0,
        nodes: int = 1,
        features: Iterable[str] = (),
        partition: str | None = None,
        shape: Shape | None = None,
        name: str | None = None,
        **options: Any,
    ) -> list[Task]:
        """Submit a job and return its tasks.

        Resources are per node. `options` are fields of Job, or keywords of the scheduler's `submit`.
        """
        component = JobComponent(
            Resources(cpus, memory_mib, gpu_devices(gpus)),
            min_nodes=nodes,
            max_nodes=nodes,
            features=(frozenset(features),) if features else (),
            partitions=frozenset([partition] if partition else []),
        )
        fields = {field: options.pop(field) for field in _JOB_FIELDS if field in options}
        job = Job(name or str(next(self._job_ids)), shape or (component,), **fields)
        return self.scheduler.submit(job, runtime, **options)

    def add_static_node(
        self, name: str, cpus: int = 4, memory_mib: int = 8192, gpus: int = 0, features: Iterable[str] = ()
    ) -> None:
        machine = Machine(Resources(cpus, memory_mib, gpu_devices(gpus)), features=frozenset(features))
        self.scheduler.join(name, Agent(machine, weight=1, dynamic=False), DrainState.OPEN)

    def add_foreign_vm(self, name: str, cpus: int = 2, memory_mib: int = 4096) -> Instance:
        """Add another daemon's VM, which has joined the same scheduler and is still in its startup drain."""
        machine = Machine(Resources(cpus, memory_mib), features=frozenset([cluster_feature("another")]))
        self.scheduler.join(name, Agent(machine, weight=1))
        instance = self.cloud.add_vm(Vm("", name, VmState.RUNNING, 0.0), ours=False)
        instance.ready = self.now
        return instance

    def _fill_catalogs(self) -> None:
        for pool_name, pool in self.settings.pools.items():
            scaling = self._memory_scaling or pool.policy.memory_scaling
            for size_name, size in pool.sizes.items():
                for spot, price in ((False, size.price), (True, size.spot_price)):
                    if price:
                        product = Product(price, size.cpus, int(size.memory * scaling), size.interruptions)
                        self.clouds[pool.cloud].catalog[OfferKey(pool_name, size_name, spot)] = product
