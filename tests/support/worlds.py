"""A modelled site with the real daemon running in it."""

from nodemanager import configuration
from nodemanager.reports.status import summary
from nodemanager.simulator.world import World

SMALL = {"cpus": 2, "memory": "4GiB", "price": 0.1}
LARGE = {"cpus": 16, "memory": "64GiB", "price": 1.0}
GPU = {"cpus": 4, "memory": "16GiB", "gpus": 1, "price": 0.05}
GRACE = 60
ON_EC2 = {"site": {"provider": "ec2", "region": "us-east-1"}}
IMAGE = {"image": "ami-0123456789abcdef0"}
SPOT_FIRST = {
    "clouds": ON_EC2,
    "sizes": {"small": {**SMALL, "spot_price": 0.03}},
    "pool": {"markets": ["spot", "on_demand"], "launch": IMAGE},
}


def make_settings(*, max_nodes=10, limits=None, policy=None, sizes=None, pool=None, **top):
    """One pool, `cpu`, of sizes `small` and `large`, unless told otherwise."""
    pool = {"cloud": "site", "sizes": sizes or {"small": SMALL, "large": LARGE}, **(pool or {})}
    return configuration.from_mapping(
        {
            "cluster": "lab",
            "clouds": {"site": {"provider": "command", "command": ["true"]}},
            "limits": {"max_nodes": max_nodes, **(limits or {})},
            "policy": {"idle_grace": GRACE, **(policy or {})},
            "pools": {"cpu": pool},
            **top,
        }
    )


def started(*, world=None, **settings):
    site = World(make_settings(**settings), **(world or {}))
    site.start()
    site.run_for(1)
    return site


def run_jobs(world, count=1, runtime=10, timeout=86400, **job):
    """Run so many jobs to their end, and return the name of each one's node."""
    tasks = [task for _ in range(count) for task in world.submit(runtime, **{"cpus": 2, **job})]
    world.run_until(lambda: all(task.end is not None for task in tasks), timeout)
    return [task.nodes[0] for task in tasks]


def report(world, name):
    return world.scheduler.snapshot().nodes.get(name)


def drain_state(world, name):
    return (found := report(world, name)) and found.drain_state


def decisions(world, kind):
    return [decision for decision in world.journal.decisions if decision.kind == kind]


def verdicts(world, task):
    results = world.service.view().wishlist.results
    return [result.verdict for result in results if result.job.id == task.id]


def sizes_bought(world):
    return sorted(instance.vm.size for instance in world.instances)


def problems(world):
    """Return the problems that `status` lists, by kind."""
    return {each["kind"]: each for each in summary(world.service.view())["problems"]}
