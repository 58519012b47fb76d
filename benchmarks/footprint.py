"""Measures the daemon's load on its host, on Slurm and on the cloud, and the speed of `status`.

    python -m benchmarks.footprint DATA

It needs root, to run a real Slurm.
"""

import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.cycle import large_site, stepping
from benchmarks.figures import Figure, run_alone
from tests.support.live import NODEMANAGER, Live
from tests.support.slurm_lab import wait_for

IDLE_SECONDS = 60
FLEETS = (100, 1000, 10_000)


def with_defaults(live):
    """Remove the short poll intervals and timeouts that the tests' configuration sets."""
    live.configure(scheduler=None, policy=None, clouds={"site": {"poll": None}})


def cpu_seconds(pid):
    """Return the CPU time of a process, including the commands that it has run."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid, kind="VmRSS"):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[kind].split()[0]) * 1024 / 1e6


def idle(provider, **changes):
    with Live(provider=provider, **changes) as live:
        with_defaults(live)
        pid = live.start().daemon.pid
        time.sleep(10)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        name = f"idle on {provider}, with the status page" if changes else f"idle on {provider}"
        yield Figure(f"{name}: share of a core", 100 * (cpu_seconds(pid) - before) / IDLE_SECONDS, "%", 1)
        yield Figure(f"{name}: memory", memory_mb(pid), "MB", at_most=80)


def calls(data, nodes):
    """Count the calls in a cycle with nothing to do, between two readings of the partitions and limits."""
    with large_site(data, nodes, jobs=0, catalog="ec2-40.csv") as site, stepping(site) as step:
        counts = []
        for _ in range(7):
            site.commands.clear()
            step()
            counts.append(site.commands.total())
    return Figure(f"{nodes:,} nodes: calls to Slurm and the cloud in a cycle", median(counts))


def status(data, nodes, jobs):
    """Time `status` against `nodemanager run`, while 1% of the nodes change between calls."""
    with large_site(data, nodes, jobs) as site:
        options = {"env": site.env, "stderr": subprocess.DEVNULL}

        def ask(*flags):
            argv = [*NODEMANAGER, "status", "--config", site.config, *flags]
            began, answer = time.monotonic(), subprocess.run(argv, stdout=subprocess.PIPE, **options)
            return time.monotonic() - began, answer.stdout if answer.returncode == 0 else b""

        def has_planned():
            report = json.loads(ask("--json")[1] or "{}")
            return report.get("live") and sum(report["waiting"].values()) == jobs

        with subprocess.Popen([*NODEMANAGER, "run", "--config", site.config], **options) as daemon:
            try:
                wait_for(has_planned, "the first plan", 600, interval=2)
                time.sleep(20)
                for flags in ((), ("--json",)):
                    times = []
                    for _ in range(9):
                        site.churn()
                        time.sleep(2)
                        seconds, answer = ask(*flags)
                        assert answer, "status failed"
                        times.append(seconds)
                    what = f"{nodes:,} nodes, {jobs:,} jobs: {' '.join(['status', *flags])}"
                    yield Figure(f"{what}, median", median(times), "s", at_most=0.5)
                yield Figure(f"{nodes:,} nodes: peak memory of `run`", memory_mb(daemon.pid, "VmHWM"), "MB")
            finally:
                daemon.terminate()


def measure(options):
    """The daemon's load on its host, on Slurm and on the cloud"""
    yield from (calls(options.data, nodes) for nodes in FLEETS)
    yield from idle("command")
    yield from idle("ec2", http={"listen": "127.0.0.1:8989"})
    for nodes in FLEETS[1:]:
        yield from status(options.data, nodes, 10 * nodes)


if __name__ == "__main__":
    run_alone(measure)
