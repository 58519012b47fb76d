"""Compares the model with real Slurm, on 200 jobs in the lab and in a replay. Needs root and ten minutes.

    python -m benchmarks.agreement [--jobs 200] [--seed 1]

The jobs are drawn at random, in bursts and one by one, with long-tailed runtimes. Their times and the
policy's are about a quarter of those on a real site.
"""

import argparse
from random import Random

from nodemanager.simulator.traces import TraceJob
from tests.support.agreement import Figures, compare
from tests.support.live import Live

BOOT_TIME = 20
SECONDS_PER_JOB = 1.8
POLICY = {"idle_grace": "auto", "drain_grace": 2, "close_after": 20, "launch_window": 5}
SIZES = {"medium": {"cpus": 4, "memory": "16GiB", "price": 0.26}, "large": {"price": 0.4}}


def history(count, seed):
    random, jobs = Random(seed), []
    while len(jobs) < count:
        at, cpus = random.uniform(0, count * SECONDS_PER_JOB), random.choice([1, 1, 2, 2, 3, 4, 6])
        memory, usual = cpus * random.choice([500, 1000, 2200]), random.lognormvariate(3.3, 0.6)
        limit = random.choice([None, 300, 600])
        for index in range(random.choice([1, 1, 1, 2, 4, 10])):
            runtime = min(round(usual * random.lognormvariate(0, 0.4)) + 1, 150)
            jobs.append(TraceJob(str(len(jobs)), at + index / 2, runtime, cpus, memory, time_limit=limit))
    return sorted(jobs[:count], key=lambda job: job.submit)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    changes = {"policy": POLICY, "limits": {"max_nodes": 100}, "pools": {"cpu": {"sizes": SIZES}}}
    with Live("MinJobAge=3600", scheduler={"poll": 2}, **changes) as live:
        live.cloud.boot_delay = BOOT_TIME
        real, model = compare(live, history(options.jobs, options.seed))
    print("| | Real Slurm | Model | Difference |\n| --- | --- | --- | --- |")
    for name, truth, guess in zip(Figures._fields, real, model, strict=True):
        print(f"| {name.replace('_', ' ')} | {truth:.3g} | {guess:.3g} | {guess / truth - 1:+.1%} |")


if __name__ == "__main__":
    main()
