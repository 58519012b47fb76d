"""Made-up job histories, and a check that a run's reported placements were possible."""

import csv
from collections import defaultdict
from random import Random

import yaml

from nodemanager.simulator.traces import TraceJob

SIZES = {
    "small": {"cpus": 2, "memory": 4096, "price": 0.1},
    "large": {"cpus": 16, "memory": 65536, "price": 0.8},
    "gpu": {"cpus": 8, "memory": 32768, "gpus": 2, "price": 1.5},
}
ROUNDING = 1e-5


def job(submit, runtime, cpus=2, memory_mib=500, **rest):
    return TraceJob(str(submit), submit, runtime, cpus, memory_mib, **rest)


def mixed(count, seed=0, begin=5000.0):
    random, jobs = Random(seed), []
    for index in range(count):
        begin += random.choice([0, 0, 3, 40, 400])
        cpus, runtime = random.choice([1, 1, 2, 5, 9]), round(random.lognormvariate(5, 1.5), 2)
        gpus, nodes = int(cpus < 9 and random.random() < 0.1), random.choice([1, 1, 1, 1, 3])
        limit = random.choice([None, round(2 * runtime) + 60])
        jobs.append(TraceJob(f"j{index}", begin, runtime, cpus, cpus * 1500, gpus, nodes, limit))
    return jobs


def write_trace(folder, jobs):
    with (path := folder / "trace.csv").open("w", newline="") as file:
        csv.writer(file).writerows([TraceJob._fields, *jobs])
    return path


def write_config(folder, pool=None, **top):
    """Write a configuration that exposes side effects: its cloud creates `called`, and its state_dir cannot
    exist.
    """
    settings = {
        "cluster": "lab",
        "state_dir": "/dev/null/state",
        "clouds": {"site": {"provider": "command", "command": ["touch", str(folder / "called")]}},
        "limits": {"max_nodes": 100},
        "pools": {"cpu": {"cloud": "site", "sizes": SIZES, **(pool or {})}},
        **top,
    }
    (path := folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return path


def peak(spans):
    """Return the highest sum at any instant of the amounts in `spans`, which are (start, end, amount)."""
    level = most = 0
    for _, change in sorted(step for a, b, n in spans for step in ((a, n), (b - ROUNDING, -n))):
        level += change
        most = max(most, level)
    return most


def check(jobs, placed, vms):
    """Assert that every job ran on live VMs, and that no VM was overfilled.

    `placed` has (start, node names) for each job. `vms` has (size, ready, terminated) by name.
    """
    loads = defaultdict(list)
    for each, (start, names) in zip(jobs, placed, strict=True):
        assert start >= each.submit and len(set(names)) == each.nodes
        for name in names:
            _, ready, terminated = vms[name]
            assert ready <= start and start + each.runtime <= terminated + ROUNDING
            loads[name].append((start, each))
    for name, load in loads.items():
        size = SIZES[vms[name][0]]
        has = {"cpus": size["cpus"], "memory_mib": 0.95 * size["memory"], "gpus": size.get("gpus", 0)}
        for resource, amount in has.items():
            assert peak((at, at + each.runtime, getattr(each, resource)) for at, each in load) <= amount
