"""Prints the table in docs/simulation.md: the defaults against the baselines, on real job histories.

    python benchmarks/cost.py DATA [--only lpc,ccr] [--slice 0.67:1] [--catalog ec2-40] [--queues]

DATA holds traces/, catalog/ and queues/. Each cell is the cost as a multiple of the lower bound, and then
the mean wait in seconds.
"""

import argparse
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from nodemanager import configuration
from nodemanager.model.wishlist import Verdict
from nodemanager.simulator.replay.baselines import BASELINES, usual_and_best
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runner import POLICY, replay
from nodemanager.simulator.replay.runs import offer_index_of
from nodemanager.simulator.replay.study import Workload
from nodemanager.simulator.traces.plain import read_queue
from nodemanager.tools import preview


def defaults(catalog):
    return configuration.from_mapping(
        {
            "cluster": "bench",
            "clouds": {"model": {"provider": "command", "command": ["false"]}},
            "limits": {"max_nodes": 1_000_000},
            "pools": {"all": {"cloud": "model", "sizes": str(catalog.resolve())}},
        }
    )


def measure(options, trace):
    """Return each policy's cost over the lower bound and its mean wait, and what our replay took to run."""
    settings = defaults(options.data / "catalog" / f"{options.catalog}.csv")
    jobs = Workload.read(trace, settings).jobs
    begin, end = (int(float(share) * len(jobs)) for share in options.slice.split(":"))
    jobs = jobs[begin:end]
    bound = Bound(offer_index_of(settings).offers).cost(jobs)
    began = time.process_time()
    runs = {POLICY: replay(jobs, settings, options.boot_time)}
    seconds, megabytes = (
        time.process_time() - began,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    )
    for name in BASELINES:
        usual, runs[f"{name}, best idle time"] = usual_and_best(name, jobs, settings, options.boot_time)
        runs[usual.policy] = usual
    assert not any(run.never_ran for run in runs.values())
    cells = {name: (run.cost / bound, run.mean_wait) for name, run in runs.items()}
    print(
        trace.name,
        {name: f"{cost:.3f} / {wait:.1f}" for name, (cost, wait) in cells.items()},
        file=sys.stderr,
    )
    return cells, f"{len(jobs):,} / {seconds:.0f} s / {megabytes:.0f} MB"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_traces(options):
    traces = {path.name.split("-")[0]: path for path in sorted((options.data / "traces").glob("*.gz"))}
    traces = {name: traces[name] for name in (options.only.split(",") if options.only else traces)}
    with ProcessPoolExecutor(options.processes, max_tasks_per_child=1) as pool:
        results, efforts = zip(*pool.map(partial(measure, options), traces.values()), strict=True)
    print_row("Policy", *traces, "Geometric mean", "Ours is cheaper by")
    print_row(*["---"] * (len(traces) + 3))
    ours = statistics.geometric_mean(result[POLICY][0] for result in results)
    for policy in results[0]:
        cells = [result[policy] for result in results]
        mean = statistics.geometric_mean(cost for cost, _ in cells)
        saving = "" if policy == POLICY else f"{1 - ours / mean:.1%}"
        print_row(policy, *(f"{cost:.3f} / {wait:.0f}" for cost, wait in cells), f"{mean:.3f}", saving)
    print_row("Our replay: jobs / CPU time / memory", *efforts, "", "")


def print_queues(options):
    settings = defaults(options.data / "catalog" / f"{options.catalog}.csv")
    offer_index = offer_index_of(settings)
    bound = Bound(offer_index.offers)
    print_row("Queue", "Our plan / bound", "A VM per job / bound", "Seconds")
    print_row(*["---"] * 4)
    for path in sorted((options.data / "queues").glob("*.csv")):
        wishlist, seconds, _ = preview.for_queue(settings, read_queue(path))
        components = [job.shape[0] for job, _, verdict in wishlist.results if verdict.kind is Verdict.BOOTING]
        least = bound.price_per_hour(component.per_node for component in components)
        ours = sum(launch.offer.price * launch.count for launch in wishlist.launches)
        one_vm_each = sum(offer_index.fitting(component)[0].price for component in components)
        print_row(path.stem, f"{ours / least:.3f}", f"{one_vm_each / least:.3f}", f"{seconds:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", help="traces, by the first word of their names")
    parser.add_argument("--slice", default="0:1", help="a part of each trace, as shares of its jobs")
    parser.add_argument("--catalog", default="ec2-40")
    parser.add_argument("--boot-time", type=float, default=90.0)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--queues", action="store_true", help="measure `plan --queue` instead")
    options = parser.parse_args()
    (print_queues if options.queues else print_traces)(options)


if __name__ == "__main__":
    main()
