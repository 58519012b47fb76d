"""The demo for the status page: the same jobs, and faults from which the daemon recovers."""

from collections.abc import Iterator
from itertools import zip_longest

from nodemanager.journal import MemoryJournal
from nodemanager.settings.schema import Limits, Policy, Size
from nodemanager.simulator.demo.story import SIZES, Demo, demo_settings

_SETTINGS = demo_settings(
    SIZES | {"bigmem": {"bigmem": Size(cpus=16, memory=262144, price=1.60)}},
    Limits(max_nodes=10, budget=5000, account_budgets={"genomics": 2000, "physics": 1000, "vision": 1000}),
    Policy(idle_grace=60, drain_grace=30, boot_timeout=300),
)


class TroubledDemo(Demo):
    """In each round an image is broken and mended, and the Slurm controller stops and starts again."""

    def __init__(self, journal: MemoryJournal | None = None) -> None:
        super().__init__(journal, _SETTINGS)

    def script(self) -> Iterator[None]:
        for _ in zip_longest(super().script(), self._faults()):
            yield

    def _faults(self) -> Iterator[None]:
        world = self.world
        yield from self.wait(5)
        self.say("the image of pool bigmem is broken, and a job needs that pool")
        world.cloud.set_faults(broken_sizes={"bigmem"})
        [task] = self.submit("assemble", 240, "genomics", "bigmem", cpus=16, memory_mib=200_000)
        yield from self.wait(280)
        self.say("the image is mended, so the next VM will join")
        world.cloud.heal()
        while not task.running:
            yield
        yield from self.wait(60)
        self.say("the Slurm controller stops")
        world.scheduler.stop_controller()
        yield from self.wait(75)
        self.say("the Slurm controller is back")
        world.scheduler.restart_controller()
