"""Checks that the daemon's memory and journal stop growing over a modelled month.

python -m benchmarks.month DATA
"""

import gc
import logging
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from random import Random
from types import FunctionType, ModuleType, SimpleNamespace
from unittest import mock

from benchmarks.figures import Figure, run_alone
from nodemanager.journal import SqliteJournal, sqlite
from nodemanager.simulator.world import World
from tests.support.worlds import make_settings

DAY = 86400
SETTLED, LAST = 35, 65
"""The days on which the month starts and ends. The journal keeps ended nodes, and so grows, for 32 days."""
BOUNDS = (
    "core.state._ENDED_KEPT",
    "policy.plan.offer_index._COMPONENTS_KEPT",
    "policy.node.idle_grace._PERIODS_KEPT",
    "policy.node.idle_grace._USERS_KEPT",
    "policy.run_times.MOST_KINDS",
    "policy.run_times.SITE_JOBS_KEPT",
    "policy.node.health.JOBS_KEPT",
)
"""The lengths of the daemon's bounded collections. A run lowers them, so that they fill before the month."""


def size_of(root, outside):
    """Return the bytes of all objects that `root` reaches, except code and the objects in `outside`."""
    seen, todo, total = set(map(id, outside)), [root], 0
    while todo:
        if id(each := todo.pop()) not in seen and not isinstance(each, type | ModuleType):
            seen.add(id(each))
            total += sys.getsizeof(each)
            todo += (each.__closure__ or ()) if isinstance(each, FunctionType) else gc.get_referents(each)
    return total


def churn(folder, days, bursts_per_day, keep_days, most_kept):
    """Run bursts of jobs on a cloud that sometimes fails, and yield what the daemon holds after each day."""
    world, random = World(make_settings(max_nodes=30, policy={"max_age": "6h"})), Random(0)
    world.journal = journal = SqliteJournal(folder, keep_days * DAY, world.loop.unix_time)
    world.cloud.set_faults(lost_reply=0.02, broken_image=0.02)
    clock = SimpleNamespace(monotonic=world.loop.monotonic, time=world.loop.unix_time, strftime=time.strftime)
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(sqlite, "time", clock))
        for name in (f"nodemanager.{bound}" for bound in BOUNDS):
            patches.enter_context(mock.patch(name, min(resolve_name(name), most_kept)))
        service = world.start()
        for day in range(1, days + 1):
            for _ in range(bursts_per_day):
                for _ in range(random.randint(1, 16)):
                    wants = {"cpus": random.choice([1, 2, 2, 12]), "memory_mib": random.randrange(100, 3000)}
                    world.submit(random.uniform(30, 1200), user=f"user{random.randrange(10**6)}", **wants)
                world.run_for(0.9 * DAY / bursts_per_day)
            world.run_for(day * DAY - world.now)
            assert world.settled(), f"jobs or VMs were left on day {day}"
            journal.close()
            yield {
                "VMs so far": len(world.instances),
                "memory": size_of(service, [world, world.loop, world.scheduler, world.cloud]),
                "timers": sum(bool(timer.action) for *_, timer in world.loop._timers),
                "mail": len(service.runtime._mail),
                "journal": sum(path.stat().st_size for path in folder.iterdir()),
            }


def measure(options):
    """A modelled month of churn, after 35 days that fill the journal (`history: 7d`)"""
    logging.getLogger("nodemanager").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        days = list(churn(Path(folder), LAST, bursts_per_day=10, keep_days=7, most_kept=500))
    first, last = days[SETTLED - 1], days[-1]
    yield Figure("VMs in the month", last["VMs so far"] - first["VMs so far"])
    for what in ("memory", "journal"):
        before, during = (max(day[what] for day in part) / 1e6 for part in (days[:SETTLED], days[SETTLED:]))
        yield Figure(f"{what}: the most before the month", before, "MB")
        yield Figure(f"{what}: the most during it", during, "MB", at_most=round(1.1 * before, 2))
    for what in ("timers", "mail"):
        yield Figure(f"{what} at its end", last[what], at_most=first[what])


if __name__ == "__main__":
    run_alone(measure)
