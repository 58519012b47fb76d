"""Measures the CPU time and memory of one cycle of the daemon on a very large cluster, beside the
released version's.

python -m benchmarks.cycle DATA
"""

import contextlib
import json
import subprocess
import sys
from statistics import median

from benchmarks import peers
from benchmarks.figures import Figure, run_alone
from benchmarks.played_site import PlayedSite, read_queue

NODES, JOBS, SHAPES = 10_000, 100_000, 500
CYCLES, ADOPTIONS = 7, 3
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
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    log = site.dir / "log"
    with log.open("w") as err, subprocess.Popen(argv, env=site.env, stderr=err, **pipes) as daemon:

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


def whole_s(cycle):
    """Return the CPU time of a cycle with its writes, and the reads that confirm them."""
    return cycle["seconds"] + cycle["seconds_after"]


def run_site(data, scale=1, **fleet):
    """Return the adoption, the steady cycles, and a cycle in which every priority and load has changed."""
    with large_site(data, NODES // scale, JOBS // scale, **fleet) as site, stepping(site) as step:
        adoption, cycles = step(), steady_cycles(site, step)
        site.age()
        return adoption, cycles, step()


def adopt(data, fleet):
    with large_site(data, **fleet) as site, stepping(site) as step:
        return step()


def measure(options):
    """A cycle with its writes: 10,000 nodes, 100,000 waiting jobs, 1% of the nodes changed (CPU time)"""
    for name, fleet in FLEETS.items():
        _, tenth, _ = run_site(options.data, scale=10, **fleet)
        old_adoption, old_cycles, old_aged = peers.ask_released(options.peers, "cycles", options.data, fleet)
        adoption, cycles, aged = run_site(options.data, **fleet)
        adoptions, old_adoptions = [adoption], [old_adoption]
        while len(adoptions) < ADOPTIONS:
            old_adoptions.append(peers.ask_released(options.peers, "adoption", options.data, fleet))
            adoptions.append(adopt(options.data, fleet))
        adoption_s, old_adoption_s = median(map(whole_s, adoptions)), median(map(whole_s, old_adoptions))
        seconds, old_seconds = median(map(whole_s, cycles)), median(map(whole_s, old_cycles))
        yield Figure(f"{name}: shapes of job", aged["shapes"], at_least=SHAPES)
        yield Figure(f"{name}: jobs that claim a booting node", aged["verdicts"].get("booting", 0))
        yield Figure(f"{name}: median cycle", seconds, "s")
        yield Figure(f"{name}: median cycle, released", old_seconds, "s")
        yield Figure(f"{name}: faster by", old_seconds / seconds, "times", at_least=4)
        yield Figure(f"{name}: slowest cycle", max(map(whole_s, cycles)), "s")
        yield Figure(f"{name}: against a tenth of the work", seconds / median(map(whole_s, tenth)), "times")
        yield Figure(f"{name}: when every priority and load has changed", whole_s(aged), "s")
        yield Figure(f"{name}: the same, released", whole_s(old_aged), "s")
        yield Figure(f"{name}: cold adoption", adoption_s, "s")
        yield Figure(f"{name}: cold adoption, released", old_adoption_s, "s")
        yield Figure(f"{name}: adoption is faster by", old_adoption_s / adoption_s, "times", at_least=2)
        yield Figure(f"{name}: peak memory", aged["peak_mb"], "MB", at_most=400)
        yield Figure(f"{name}: peak memory, released", old_aged["peak_mb"], "MB")


if __name__ == "__main__":
    run_alone(measure)
