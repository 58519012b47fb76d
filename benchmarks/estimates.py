"""Prints the table in docs/operating.md: how far the start times that `explain` states are from what happens.

    python -m benchmarks.estimates DATA [--only lpc,ccr] [--jobs 3000]

Each history is replayed under a price limit that makes jobs queue. Every tenth job is asked about once.
"""

import argparse
import logging
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.cost import defaults, print_header, print_row
from nodemanager.model.demand import Job
from nodemanager.reports.jobs import explain_job
from nodemanager.simulator.replay.lower_bound import Bound
from nodemanager.simulator.replay.runs import offer_index_of
from nodemanager.simulator.replay.study import Workload
from nodemanager.simulator.world import World

ASKED_AFTER_S = 5
CLOSE_S = 60
HEADROOM = 2
"""The price limit, as a multiple of the least that the history can cost in a mean hour."""


def limited(settings, jobs):
    offers = offer_index_of(settings)
    hours = (jobs[-1].submit - jobs[0].submit) / 3600
    widest = max(
        min(offers.price_of_all(part, o) for o in offers.fitting(part)) for part in {j.part for j in jobs}
    )
    limit = max(HEADROOM * Bound(offers.offers).cost(jobs) / hours, widest)
    return settings.model_copy(
        update={"limits": settings.limits.model_copy(update={"max_price_per_hour": limit})}
    )


def answers(jobs, settings):
    """For each job that was asked about while it waited, return the report, when, its start, the CPU time."""
    world, origin, asked = World(settings), jobs[0].submit - 10.5, []
    world.start()

    def ask(task):
        if task.start is None:
            began = time.process_time()
            report = explain_job(world.service.view(), task.id)
            asked.append((report, world.loop.unix_time(), task, time.process_time() - began))

    for index, job in enumerate(jobs):
        world.loop.run_until(max(job.submit - origin, world.now))
        # Slurm ends a job at its limit, which the model does not.
        runtime = min(job.runtime, job.time_limit or job.runtime)
        [task] = world.scheduler.submit(
            Job(str(index), (job.part,), user=job.user, time_limit=job.time_limit), runtime
        )
        if index % 10 == 0:
            world.loop.call_later(ASKED_AFTER_S, lambda task=task: ask(task))
    world.run_until(lambda: not world.scheduler.unfinished, 3650 * 86400)
    return [(report, at, world.loop.epoch + task.start, cpu_s) for report, at, task, cpu_s in asked]


def share(count, whole):
    return f"{count / whole:.0%}" if whole else "-"


def errors(found, field):
    """Return each stated time's error, as a share of the true wait. One within CLOSE_S counts as none."""
    stated = [(report[field], at, start) for report, at, start, _ in found if report[field]]
    return [
        abs(told - start) / (start - at) if abs(told - start) > CLOSE_S else 0.0 for told, at, start in stated
    ]


def cells(found):
    blocked = [each for each in found if "limits.max_price_per_hour" in each[0].get("settings", ())]
    booting = [each for each in found if "starts_at" in each[0] and each not in blocked]
    likely, by_limits = errors(blocked, "starts_at"), errors(blocked, "starts_at_by_limits")
    limits = [(report["starts_at_by_limits"], start) for report, _, start, _ in blocked]
    return (
        f"{len(booting):,}",
        share(errors(booting, "starts_at").count(0.0), len(booting)),
        f"{len(blocked):,}",
        share(len(likely), len(blocked)),
        f"{median(likely):.0%}" if likely else "-",
        f"{median(by_limits):.0%}" if by_limits else "-",
        share(sum(start <= told + CLOSE_S for told, start in limits if told), len(by_limits)),
        f"{quantiles([cpu_s for *_, cpu_s in found], n=20)[-1]:.2f} s" if len(found) > 1 else "-",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--jobs", type=int, default=3000)
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    settings = defaults(options.data / "catalog" / "ec2-40.csv")
    with_nodes = ("Not at the limit", "Right within a minute")
    blocked = ("At the limit", "Got a time", "Median error", "By limits alone", "Started by the limits' time")
    print_header("History", *with_nodes, *blocked, "CPU, 95th percentile")
    for trace in sorted((options.data / "traces").glob("*.gz")):
        name = trace.name.partition("-")[0]
        if not options.only or name in options.only.split(","):
            jobs = Workload.read(trace, settings).jobs[-options.jobs :]
            print_row(name, *cells(answers(jobs, limited(settings, jobs))))


if __name__ == "__main__":
    main()
