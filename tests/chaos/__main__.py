"""Run a range of chaos seeds, or print every fault and decision of one seed."""

import argparse
import hashlib
import json
import logging
import os
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from multiprocessing import Pool
from typing import NamedTuple

from tests.chaos.pair import simulation_of
from tests.chaos.steered import SteeredSimulation
from tests.support import validation

validation.install()


class Result(NamedTuple):
    """The outcome of one seed. `failure` is empty if every promise held."""

    seed: int
    failure: str
    fired: Counter
    totals: Counter
    digest: str


def history(world):
    """Return every job's last run and every VM's life."""
    jobs = [
        (task.id, task.start, task.end, task.nodes, task.outcome) for task in world.scheduler.tasks.values()
    ]
    return jobs, [(vm.name, vm.vm.size, vm.launched, vm.terminated) for vm in world.instances]


def digest_of(world):
    """Hash every job, VM and decision. JSON keeps only values, so renaming a class changes nothing."""
    decisions = [astuple(decision) for decision in world.journal.decisions]
    return hashlib.sha256(json.dumps([history(world), decisions]).encode()).hexdigest()[:16]


def finish(world):
    """Run a simulation to its end and return its Result. A crash counts as a failure."""
    began = time.process_time()
    try:
        failure = "; ".join(map(str, world.run()[:1]))
    except Exception as error:
        place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        failure = f"crashed at {world.now:.2f} s in {place.filename}:{place.lineno}: {error!r}"
    totals = Counter(jobs=len(world.scheduler.tasks), vms=len(world.instances), hours=world.now / 3600)
    totals.update(seeds=1, failed=1 if failure else 0, cpu=time.process_time() - began)
    return Result(world.seed, failure, world.all_fired(), totals, digest_of(world))


def run_seed(seed, kind=simulation_of):
    return finish(kind(seed))


def replay(seed, kind):
    def say(line):
        print(f"{world.now:9.2f} {line}")

    world = kind(seed, narrate=lambda line: say(f"* {line}"))
    print(world.settings.model_dump_json(exclude_defaults=True), world.scheduler.delays, world.latencies)
    handler = logging.Handler()
    handler.emit = lambda record: say(record.getMessage())
    logging.getLogger("nodemanager").addHandler(handler)
    result = finish(world)
    print(f"{result.failure or 'every promise held'}\ndigest {result.digest}")
    return bool(result.failure)


def sweep(kind, seeds, processes, quiet):
    """Run the seeds, print totals, and return whether any failed or was left out.

    Ctrl-C prints the totals so far.
    """
    fired, runs_with, totals, digest = Counter(), Counter(), Counter(), hashlib.sha256()
    with Pool(processes, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool, suppress(KeyboardInterrupt):
        for result in pool.imap(partial(run_seed, kind=kind), seeds, chunksize=5):
            fired += result.fired
            runs_with.update(result.fired.keys())
            totals += result.totals
            digest.update(result.digest.encode())
            if result.failure:
                print(f"seed {result.seed}: {result.failure}", flush=True)
    if not quiet:
        print("| Fault | Times | Runs |\n|---|---:|---:|")
        for name in sorted(fired, key=str.lower):
            print(f"| {name} | {fired[name]:,} | {runs_with[name]:,} |")
    print(
        f"{totals['failed']} of {totals['seeds']:,} seeds failed: {totals['jobs']:,} jobs, "
        f"{totals['vms']:,} VMs, {totals['hours']:,.0f} modelled hours, {totals['cpu']:,.0f} s of CPU"
    )
    print(f"digest {digest.hexdigest()[:16]}")
    return bool(totals["failed"]) or totals["seeds"] < len(seeds)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="the number of seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--processes", type=int, default=os.cpu_count(), help="worker processes; by default one per core"
    )
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one run's faults and decisions")
    parser.add_argument("--quiet", action="store_true", help="leave out the table of faults")
    parser.add_argument("--steered", action="store_true", help="buy spot with steer_jobs, and reclaim often")
    options = parser.parse_args()
    if options.seeds < 1 or options.processes < 1:
        parser.error("--seeds and --processes must be at least 1")
    kind = SteeredSimulation if options.steered else simulation_of
    if options.replay is not None:
        return replay(options.replay, kind)
    return sweep(kind, range(options.first, options.first + options.seeds), options.processes, options.quiet)


if __name__ == "__main__":
    sys.exit(main())
