"""Runs the real actors, adapter, driver and journal in a process of their own, one cycle at a time.

For each line on standard input it does one cycle: it reads the scheduler and the cloud, plans, and tells the
monitors. Then come the writes that follow, and the reads that confirm them. It prints the CPU time of both.
The clock is virtual, so every call is made on this one thread and nothing overlaps.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from nodemanager import app, clouds, configuration, logs, schedulers
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.cli import collect_garbage_seldom
from nodemanager.journal import SqliteJournal

PERIOD = 2.0


def main():
    collect_garbage_seldom()
    settings = configuration.load(Path(sys.argv[1]))
    every_cycle = {"poll": PERIOD}
    settings = settings.model_copy(
        update={
            "scheduler": settings.scheduler.model_copy(update=every_cycle),
            "clouds": {name: cloud.model_copy(update=every_cycle) for name, cloud in settings.clouds.items()},
        }
    )
    logs.configure(settings.log)
    settings.state_dir.mkdir(exist_ok=True)
    drivers = {name: clouds.connect(settings, name) for name in settings.clouds}
    journal = SqliteJournal(settings.state_dir, settings.history)
    ports, loop = app.Ports(schedulers.connect(settings), drivers, journal), VirtualLoop(time.time())
    service = None
    for cycle, _ in enumerate(sys.stdin):
        began = time.process_time()
        service = service or app.start(settings, ports, loop)
        loop.run_until(cycle * PERIOD)
        seconds = time.process_time() - began
        loop.run_until((cycle + 0.9) * PERIOD)
        times = {"seconds": seconds, "seconds_after": time.process_time() - began - seconds}
        print(json.dumps({**times, **_outcome(service.view()), "peak_mb": _peak_mb()}), flush=True)


def _peak_mb():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def _outcome(view):
    """Return what the cycle achieved, so that one which skipped work cannot pass for a quick one."""
    return {
        "states": Counter(node.state for node in view.nodes),
        "verdicts": Counter(result.verdict.kind for result in view.wishlist.results),
        "shapes": len({job.shape for job in view.snapshot.waiting}),
        "problems": [problem.message for problem in view.problems],
    }


if __name__ == "__main__":
    main()
