"""Measures the CPU time and memory of one cycle of the daemon on a very large cluster.

python -m benchmarks.cycle DATA
"""

import contextlib
import json
import subprocess
import sys
from statistics import median

from benchmarks.figures import Figure, run_alone
from benchmarks.played_site import PlayedSite, read_queue

NODES, JOBS, SHAPES = 10_000, 100_000, 500
CYCLES = 7
FLEETS = {
    "full fleet": {},
    "booting fleet": {"booting": True},
    "full fleet on EC2": {"provider": "ec2"},
}


def large_site(data, nodes=NODES, jobs=JOBS, catalog="ec2-large.csv", **options):
    """Return a large site. The mixed queue has too few shapes, so each job gets a twin with more memory."""
    demands = read_queue(data / "queues" / "mixed-10000.csv")
    demands += [(cpus, memory + 100, gpus) for cpus, memory, gpus in demands]
    return PlayedSite(str((data / "catalog" / catalog).resolve()), demands, nodes, jobs, **options)


@contextlib.contextmanager
def stepping(site):
    """Yield a function that has the daemon do one cycle. The first adopts the fleet, with no journal."""
    argv = [sys.executable, "-m", "benchmarks.stepped_daemon", site.config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    log = site.dir / "log"
    with log.open("w") as err, subprocess.Popen(argv, env=site.env, text=True, stderr=err, **pipes) as daemon:

        def step():
            print(file=daemon.stdin, flush=True)
            cycle = json.loads(daemon.stdout.readline() or sys.exit(log.read_text()[-4000:]))
            assert not cycle["problems"], cycle
            assert sum(cycle["states"].values()) >= 0.98 * len(site.vms), cycle
            assert sum(cycle["verdicts"].values()) == len(site.slurm.waiting), cycle
            return cycle

        yield step


def steady_cycles(site, step, count=CYCLES):
    """Run and return `count` cycles. One more comes first, to remake the templates of the learned sizes."""
    cycles = []
    for _ in range(count + 1):
        site.churn()
        cycles.append(step())
    return cycles[1:]


def measure(options):
    """A whole cycle: 10,000 nodes, 100,000 waiting jobs, 1% of the nodes changed (CPU time)"""
    for name, fleet in FLEETS.items():
        with large_site(options.data, NODES // 10, JOBS // 10, **fleet) as site, stepping(site) as step:
            step()
            tenth = median(cycle["seconds"] for cycle in steady_cycles(site, step))
        with large_site(options.data, **fleet) as site, stepping(site) as step:
            adoption, cycles = step(), steady_cycles(site, step)
            site.age()
            aged = step()
        seconds, last = [cycle["seconds"] for cycle in cycles], cycles[-1]
        yield Figure(f"{name}: shapes of job", last["shapes"], at_least=SHAPES)
        yield Figure(f"{name}: jobs that claim a booting node", last["verdicts"].get("booting", 0))
        yield Figure(f"{name}: median cycle", median(seconds), "s", at_most=1)
        yield Figure(f"{name}: slowest cycle", max(seconds), "s")
        whole = [cycle["seconds"] + cycle["seconds_after"] for cycle in cycles]
        yield Figure(f"{name}: median with its writes and the reads that confirm them", median(whole), "s")
        yield Figure(f"{name}: against a tenth of the work", median(seconds) / tenth, "times", at_most=12)
        yield Figure(f"{name}: cold adoption", adoption["seconds"], "s", at_most=5)
        yield Figure(f"{name}: peak memory", last["peak_mb"], "MB", at_most=400)
        yield Figure(f"{name}: a cycle in which every priority and load has changed", aged["seconds"], "s")
        yield Figure(f"{name}: peak memory after that", aged["peak_mb"], "MB")


if __name__ == "__main__":
    run_alone(measure)
