"""The demo's cluster and its script. Only the jobs are scripted: the real daemon makes every decision."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from nodemanager.core.view import View
from nodemanager.files.units import format_duration
from nodemanager.journal import MemoryJournal
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import DrainState
from nodemanager.model.wording import money
from nodemanager.settings.schema import CloudSettings, Limits, Policy, Pool, Settings, Size
from nodemanager.simulator.fakes.slurm.state import Task
from nodemanager.simulator.world import World

_LONGEST_ROUND_S = 1800.0
SIZES = {
    "cpu": {
        "small": Size(cpus=2, memory=4096, price=0.10),
        "medium": Size(cpus=8, memory=32768, price=0.36),
        "large": Size(cpus=32, memory=65536, price=1.28),
    },
    "gpu": {"gpu": Size(cpus=4, memory=16384, gpus=1, price=0.80)},
}


def demo_settings(sizes: Mapping[str, dict[str, Size]], limits: Limits, policy: Policy) -> Settings:
    """Return settings with a pool for each key of `sizes`. Its feature makes it a partition of that name."""
    return Settings(
        cluster="demo",
        clouds={"model": CloudSettings(provider="model", poll=10)},
        pools={
            pool: Pool(cloud="model", sizes=sizes[pool], features=(f"pool_{pool}",), policy=policy)
            for pool in sizes
        },
        limits=limits,
        policy=policy,
    )


SETTINGS = demo_settings(SIZES, Limits(max_nodes=10), Policy(idle_grace=60, drain_grace=30))


class Line(NamedTuple):
    """One line of the demo's log."""

    elapsed_s: float
    text: str
    kind: Kind | None = None
    """The kind of the daemon's decision, or None if the line tells what a user did."""


class Demo:
    """A modelled cluster that runs the daemon and plays the script, one second at a time."""

    def __init__(self, journal: MemoryJournal | None = None, settings: Settings = SETTINGS) -> None:
        self.world = World(
            settings,
            boot_time=lambda random: random.uniform(55, 80),
            termination_time=15,
            partitions={name: pool.features[0] for name, pool in settings.pools.items()},
        )
        self.world.journal = journal or self.world.journal
        self.service = self.world.start()
        self._lines: list[Line] = []
        self._decisions_shown = 0
        self._script = self.script()
        self._round, self._began_mono, self._vms_before = 1, 0.0, 0

    def begin_again(self) -> None:
        self._round, self._began_mono = self._round + 1, self.world.now
        self._vms_before, self._script = len(self.world.instances), self.script()

    @property
    def over(self) -> bool:
        world = self.world
        finished = len(world.instances) > self._vms_before and not self.view().nodes and world.settled()
        return finished or world.now >= self._began_mono + _LONGEST_ROUND_S

    def view(self) -> View:
        return self.service.view()

    def advance(self) -> list[Line]:
        """Let one modelled second pass, and return what happened in it."""
        self.world.run_for(1)
        decisions = self.world.journal.decisions[self._decisions_shown :]
        self._decisions_shown += len(decisions)
        self._lines = [Line(self.world.now, decision.line, decision.kind) for decision in decisions]
        next(self._script, None)
        return self._lines

    def summary(self) -> list[str]:
        world, tasks = self.world, self.world.scheduler.tasks.values()
        vms, currency = world.instances, world.settings.currency
        cancelled = sum(decision.kind is Kind.CANCEL for decision in world.journal.decisions)
        waits = [task.start - task.submitted for task in tasks if task.start is not None]
        return [
            f"Jobs: {len(tasks) - world.scheduler.unfinished} of {len(tasks)} ran, "
            f"{len(world.scheduler.killed)} killed, mean wait {format_duration(round(fmean(waits)))}",
            f"VMs: {len(vms)} booted, {len(world.alive)} left; drains cancelled by new demand: {cancelled}",
            f"Bill: {money(world.bill(), currency)} for {format_duration(world.now)}; "
            f"left on, the same VMs would cost {money(24 * sum(vm.price for vm in vms), currency)} a day",
        ]

    def script(self) -> Iterator[None]:
        """Submit the scripted jobs. `advance` resumes this generator once in each modelled second."""
        yield from self.wait(10)
        self.say("a burst: an array of 20 two-CPU tasks, a job on 2 nodes, and a GPU job")
        self.submit("align", 150, "genomics", "cpu", cpus=2, memory_mib=3000, copies=20)
        self.submit("solve", 230, "physics", "cpu", cpus=8, memory_mib=24000, nodes=2)
        self.submit("train", 100, "vision", "gpu", cpus=4, memory_mib=12000, gpus=1)
        while not self._gpu_node_is_drained():
            yield
        yield from self.wait(15)
        self.say("another GPU job arrives, just as the only GPU node is about to shut down")
        self.submit("retrain", 120, "vision", "gpu", cpus=4, memory_mib=12000, gpus=1)

    def submit(self, name: str, runtime_s: float, owner: str, partition: str, **needs: Any) -> list[Task]:
        name = f"{name}-{self._round}" if self._round > 1 else name
        return self.world.submit(
            runtime_s, name=name, user=owner, account=owner, partition=partition, **needs
        )

    def _gpu_node_is_drained(self) -> bool:
        nodes = self.world.scheduler.nodes.values()
        return any(node.drain_state is DrainState.IDLE and node.machine.capacity.gpus for node in nodes)

    def wait(self, seconds: int) -> Iterator[None]:
        for _ in range(seconds):
            yield

    def say(self, text: str) -> None:
        self._lines.append(Line(self.world.now, text))
