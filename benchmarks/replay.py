"""Times the replay of each job history, beside the released version's.

python -m benchmarks.replay DATA
"""

import logging
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, geometric_mean

from benchmarks import peers
from benchmarks.figures import Figure, run_alone
from benchmarks.planning import write_config
from nodemanager import configuration
from nodemanager.cli import collect_garbage_seldom
from nodemanager.simulator.replay.runner import replay
from nodemanager.simulator.replay.workload import Workload

BOOT_S = 90.0
SHORT_HISTORY = 500
DAY_S = 86400.0


def replay_s(jobs, settings):
    began = time.process_time()
    run = replay(jobs, settings, BOOT_S)
    seconds = time.process_time() - began
    assert len(run.jobs) == len(jobs) and not run.never_ran
    return seconds


def ten_times(jobs):
    """Return the history ten times over. Each copy begins a day after the last job of the one before."""
    span_s = max(job.submit + job.runtime for job in jobs) - jobs[0].submit + DAY_S
    return [job._replace(submit=job.submit + copy * span_s) for copy in range(10) for job in jobs]


def growth(jobs, settings):
    """Time the short history before and after the long one, since the machine's speed drifts."""
    short_s = [replay_s(jobs, settings) for _ in range(2)]
    long_s = replay_s(ten_times(jobs), settings)
    short_s += [replay_s(jobs, settings) for _ in range(2)]
    return long_s / fmean(short_s)


def measure(options):
    """Replaying each whole history on 40 sizes, beside the released version (CPU time)"""
    collect_garbage_seldom()
    logging.disable(logging.ERROR)
    speedups = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as beside:
        config = write_config(folder, options.data / "catalog" / "ec2-40.csv")
        settings = configuration.load(config)
        for trace in sorted((options.data / "traces").glob("*.gz")):
            name, jobs = trace.name.split("-")[0], Workload.read(trace, settings).jobs
            # The released version runs on another core meanwhile, which halves the wait for this section.
            asked = beside.submit(peers.ask_released, options.peers, "replay", config, trace, BOOT_S)
            seconds, short = replay_s(jobs, settings), jobs[:SHORT_HISTORY]
            ours_ms, released_ms = 1000 * seconds / len(jobs), 1000 * asked.result()
            speedups.append(released_ms / ours_ms)
            yield Figure(f"{name}: {len(jobs):,} jobs", seconds, "s")
            yield Figure(f"{name}: a job", ours_ms, "ms")
            yield Figure(f"{name}: a job, in the released version", released_ms, "ms")
            yield Figure(f"{name}: faster by", speedups[-1], "times")
            yield Figure(
                f"{name}: ten times as long a history takes", growth(short, settings), "times", at_most=12
            )
    logging.disable(logging.NOTSET)
    yield Figure("faster by, as a geometric mean", geometric_mean(speedups), "times", at_least=8)


if __name__ == "__main__":
    run_alone(measure)
