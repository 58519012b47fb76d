"""Compares the time to a job's start under nodemanager and under Slurm's own power saving.

    python -m benchmarks.power_saving DATA

It needs root, to run a real Slurm. Each trial has a cluster of its own, and begins at a random point of
Slurm's 30-second round.
"""

import contextlib
import time
from concurrent.futures import ProcessPoolExecutor
from random import Random
from statistics import median

from benchmarks.figures import Figure, run_alone
from benchmarks.footprint import with_defaults
from nodemanager.schedulers.slurm.conf import SCHEDULER_PARAMETERS
from tests.support.lab_cloud import PoweredCloud
from tests.support.live import Live
from tests.support.slurm_lab import Lab, wait_for

BOOT, BOOT_TIMEOUT, IDLE = 10, 30, 10
CPUS, MEMORY = 8, 15000
TRIALS, BURST = 5, 200
SCHEDULER = f"SchedulerParameters={SCHEDULER_PARAMETERS}"


@contextlib.contextmanager
def power_saving(nodes):
    with Lab(SCHEDULER) as lab, lab.entered(), PoweredCloud(lab) as cloud:
        lab.configure(
            SCHEDULER,
            "SlurmctldParameters=cloud_reg_addrs,idle_on_node_suspend",
            f"ResumeProgram={cloud.program('resume')}",
            f"SuspendProgram={cloud.program('suspend')}",
            *(f"ResumeTimeout={BOOT_TIMEOUT}", f"SuspendTime={IDLE}", "ResumeRate=0", "SuspendRate=0"),
            f"NodeName=n[1-{nodes}] CPUs={CPUS} RealMemory={MEMORY} State=CLOUD",
        )
        lab.restart_controller()
        yield lab, cloud


@contextlib.contextmanager
def nodemanager(nodes):
    sizes = {"small": None, "large": {"cpus": CPUS}}
    with Live(SCHEDULER, limits={"max_nodes": nodes}, pools={"cpu": {"sizes": sizes}}) as live:
        with_defaults(live)
        live.configure(policy={"idle_grace": IDLE, "boot_timeout": BOOT_TIMEOUT})
        yield live.start().lab, live.cloud


def submit(lab, runtime=3600):
    """Submit a job. Return a function that waits for its first command, and gives the time since sbatch."""
    began = time.time()
    job = lab.sbatch("-c1", f"date +%s.%N > started-$SLURM_JOB_ID; sleep {runtime}")
    stamp = lab.work / f"started-{job}"
    return lambda: float(wait_for(lambda: stamp.exists() and stamp.read_text(), "a start", 900, 0.5)) - began


def one_job(lab, cloud):
    return [submit(lab)()]


def burst(lab, cloud):
    return [wait() for wait in [submit(lab) for _ in range(BURST)]]


def during_a_shutdown(lab, cloud):
    submit(lab, runtime=1)()
    wait_for(lambda: cloud.terminated, "the VM to be terminated", 300)
    return [submit(lab)()]


def failed_boot(lab, cloud):
    cloud.broken_image = True
    wait = submit(lab)
    wait_for(lambda: cloud.launched, "a launch")
    cloud.broken_image = False
    return [wait()]


NODES = {one_job: 1, during_a_shutdown: 1, failed_boot: 2, burst: BURST // CPUS}


def trial(manager, scenario, number):
    with manager(NODES[scenario]) as (lab, cloud):
        cloud.boot_delay = BOOT
        time.sleep(15 + Random(number).uniform(0, 30))
        return scenario(lab, cloud)


def measure(options):
    """From sbatch to the job's start, less a 10 s boot: real Slurm, beside its own power saving"""
    managers = (power_saving, nodemanager)
    with ProcessPoolExecutor(3 * len(managers) * TRIALS) as pool:
        light = [(manager, scenario) for scenario in NODES if scenario is not burst for manager in managers]
        futures = {case: [pool.submit(trial, *case, number) for number in range(TRIALS)] for case in light}
        waits = {
            case: [wait for each in trials for wait in each.result()] for case, trials in futures.items()
        }
        waits |= {(manager, burst): pool.submit(trial, manager, burst, 0).result() for manager in managers}
    for (manager, scenario), seconds in waits.items():
        what = f"{scenario.__name__}, {manager.__name__}".replace("_", " ")
        target = 6 if manager is nodemanager else None
        yield Figure(f"{what}: median", median(seconds) - BOOT, "s", at_most=target)
        yield Figure(f"{what}: longest", max(seconds) - BOOT, "s")


if __name__ == "__main__":
    run_alone(measure)
