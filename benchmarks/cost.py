"""Prints the tables in docs/simulation.md and docs/spot.md: our cost and the baselines' on real histories.

    python benchmarks/cost.py DATA [--cases 40,734,day] [--only lpc,ccr] [--slice 0.67:1] [--seeds 3]
    python benchmarks/cost.py DATA --queues

DATA holds traces/, catalog/ and queues/. All cases together take about two hours of CPU.
"""

import argparse
import logging
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from nodemanager import configuration
from nodemanager.model.wishlist import Verdict
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines import BASELINES, Tuning, best_tuning
from nodemanager.simulator.replay.baselines.spot_rules import ALL_SPOT
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runner import POLICY, replay
from nodemanager.simulator.replay.runs import offer_index_of
from nodemanager.simulator.replay.study import Workload
from nodemanager.simulator.traces.plain import read_queue
from nodemanager.tools import preview

HOUR, DAY = 3600, 86400
POWER_SAVE = "slurm-power-save"
BEST, ALL_ON_SPOT = f"{POWER_SAVE}, at its best", f"{POWER_SAVE}, all on spot"


class Case(NamedTuple):
    title: str
    catalog: str
    reclaim_period_s: float | None = None
    hides_interruptions: bool = False


CASES = {
    "40": Case("On demand, 40 sizes", "ec2-40"),
    "734": Case("On demand, 734 sizes", "ec2-large"),
    "day": Case("Spot, reclaim period a day", "ec2-spot", DAY),
    "hour": Case("Spot, reclaim period an hour", "ec2-spot", HOUR),
    "month": Case("Spot, reclaim period 30 days", "ec2-spot", 30 * DAY),
    "blind": Case("Spot, a day, no `interruptions`", "ec2-spot", DAY, hides_interruptions=True),
}
"""Every saving is against power saving at its best in the first case, which is therefore always run."""


class Result(NamedTuple):
    """The means over the seeds, for one policy on one history."""

    cost: float
    delay_s: float
    restarted: float

    @classmethod
    def of(cls, runs):
        figures = [(run.cost, run.mean_wait, run.restarted / len(run.jobs), run.never_ran) for run in runs]
        *means, never_ran = map(fmean, zip(*figures, strict=True))
        assert not never_ran
        return cls(*means)


def defaults(catalog, spot=False):
    pool = {"cloud": "model", "sizes": str(catalog.resolve()), "launch": {"image": "ami-0123456789abcdef0"}}
    if spot:
        pool |= {"markets": ["spot", "on_demand"], "steer_jobs": True}
    return configuration.from_mapping(
        {
            "cluster": "bench",
            "clouds": {"model": {"provider": "ec2", "region": "us-east-1"}},
            "limits": {"max_nodes": 1_000_000},
            "pools": {"all": pool},
        }
    )


def without_interruptions(settings):
    pool = settings.pools["all"]
    sizes = {name: size.model_copy(update={"interruptions": None}) for name, size in pool.sizes.items()}
    return settings.model_copy(update={"pools": {"all": pool.model_copy(update={"sizes": sizes})}})


def measure(options, task):
    """Return each policy's Result for one case and one history, and the lower bound."""
    logging.disable(logging.ERROR)
    case, trace = CASES[task[0]], task[1]
    settings = defaults(options.data / "catalog" / f"{case.catalog}.csv", spot=bool(case.reclaim_period_s))
    jobs = Workload.read(trace, defaults(options.data / "catalog" / "ec2-40.csv")).jobs
    begin, end = (int(float(share) * len(jobs)) for share in options.slice.split(":"))
    jobs, markets = jobs[begin:end], [SpotMarket()]
    if case.reclaim_period_s:
        shares = {name: size.interruptions for name, size in settings.pools["all"].sizes.items()}
        markets = [SpotMarket(case.reclaim_period_s, seed, shares) for seed in range(options.seeds)]
    if case.hides_interruptions:
        settings = without_interruptions(settings)

    def baseline(name, tuning):
        model = partial(BASELINES[name], settings, options.boot_time, tuning)
        return Result.of(model(market).run(name, jobs) for market in markets)

    began = time.process_time()
    results = {POLICY: Result.of(replay(jobs, settings, options.boot_time, market) for market in markets)}
    ms_per_job = 1000 * (time.process_time() - began) / len(jobs) / len(markets)
    best = best_tuning(POWER_SAVE, jobs, settings, options.boot_time, markets)
    results[BEST] = baseline(POWER_SAVE, best)
    if case.reclaim_period_s:
        results[ALL_ON_SPOT] = baseline(POWER_SAVE, best._replace(spot_rule=ALL_SPOT))
    elif task[0] == "40":
        results[f"{POWER_SAVE}, idle 5m"] = baseline(POWER_SAVE, Tuning(BASELINES[POWER_SAVE].usual_idle_s))
        results["arvados, idle 2m30s"] = baseline("arvados", Tuning(BASELINES["arvados"].usual_idle_s))
        arvados = best_tuning("arvados", jobs, settings, options.boot_time, markets)
        results["arvados, at its best"] = baseline("arvados", arvados)
    print(task[0], trace.name, results, best, f"{ms_per_job:.1f} ms a job", file=sys.stderr, flush=True)
    return results, Bound(offer_index_of(settings).offers).cost(jobs)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_on_demand(names, measured):
    """Print each cost as a multiple of the lower bound, and then the mean wait in seconds."""
    print_header("Policy", *names, "Geometric mean", "Ours is cheaper by")
    ours = geometric_mean(results[POLICY].cost / bound for results, bound in measured)
    for policy in measured[0][0]:
        cells = [(results[policy].cost / bound, results[policy].delay_s) for results, bound in measured]
        mean = geometric_mean(cost for cost, _ in cells)
        saving = "" if policy == POLICY else f"{1 - ours / mean:.1%}"
        print_row(policy, *(f"{cost:.3f} / {wait:.0f}" for cost, wait in cells), f"{mean:.3f}", saving)


def print_savings(names, reference, title, measured):
    """Print each policy's saving against the reference costs, and how ours compares with the others."""
    print_header(
        title, *names, "Geometric mean", "By money", "Mean delay", "Restarted", "Our cost", "Our delay"
    )
    ours = [results[POLICY] for results, _ in measured]
    for policy in measured[0][0]:
        theirs = [results[policy] for results, _ in measured]
        shares = [each.cost / cost for each, cost in zip(theirs, reference, strict=True)]
        ratios = [
            f"{geometric_mean(a[field] / b[field] for a, b in zip(ours, theirs, strict=True)):.1%}"
            for field in (0, 1)
        ]
        print_row(
            policy,
            *(f"{1 - share:.1%}" for share in (*shares, geometric_mean(shares))),
            f"{1 - sum(each.cost for each in theirs) / sum(reference):.1%}",
            f"{fmean(each.delay_s for each in theirs):,.0f} s",
            f"{fmean(each.restarted for each in theirs):.1%}",
            *(["", ""] if policy == POLICY else ratios),
        )


def print_traces(options):
    traces = {path.name.split("-")[0]: path for path in sorted((options.data / "traces").glob("*.gz"))}
    traces = {name: traces[name] for name in (options.only.split(",") if options.only else traces)}
    cases = list(dict.fromkeys(["40", *options.cases.split(",")]))
    tasks = [(case, trace) for case in cases for trace in traces.values()]
    with ProcessPoolExecutor(options.processes, max_tasks_per_child=1) as pool:
        outcomes = pool.map(partial(measure, options), tasks)
        for case in cases:
            measured = [next(outcomes) for _ in traces]
            if case == "40":
                reference = [results[BEST].cost for results, _ in measured]
                print_on_demand(traces, measured)
            else:
                print_savings(traces, reference, CASES[case].title, measured)


def print_queues(options):
    settings = defaults(options.data / "catalog" / f"{options.catalog}.csv")
    offer_index = offer_index_of(settings)
    bound = Bound(offer_index.offers)
    print_header("Queue", "Our plan / bound", "A VM per job / bound", "Seconds")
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
    parser.add_argument("--catalog", default="ec2-40", help="for --queues")
    parser.add_argument("--cases", default=",".join(CASES), help=f"some of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--boot-time", type=float, default=90.0)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--queues", action="store_true", help="measure `plan --queue` instead")
    options = parser.parse_args()
    (print_queues if options.queues else print_traces)(options)


if __name__ == "__main__":
    main()
