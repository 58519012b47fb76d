"""One job history, played by the real daemon on real Slurm and then replayed in the model."""

import statistics
import time
from typing import NamedTuple

from nodemanager import configuration
from nodemanager.journal import JournalReader
from nodemanager.simulator.fakes.slurm.state import Delays
from nodemanager.simulator.replay.runner import replay


class Figures(NamedTuple):
    cost: float
    """By the second, with no minimum: in a run this short the minimum would hide any difference."""
    boots: int
    mean_wait: float


def compare(live, jobs):
    """The lab's figures and the model's. The model is given each job's submission and runtime, and the
    mean boot time, as they turned out in the lab, where starting a process takes time."""
    live.start()
    began, played = time.time(), {}
    for job in jobs:
        time.sleep(max(began + job.submit - time.time(), 0))
        limit = f"--time={round(job.time_limit / 60)}" if job.time_limit else ""
        job_id = live.lab.sbatch(f"-c{job.cpus} --mem={job.memory_mib} {limit}", f"sleep {job.runtime}")
        played[job_id] = job._replace(submit=time.time())
    live.wait(lambda: not live.lab.run("squeue", "-h").strip(), "every job to end", timeout=900)
    live.wait_empty()
    assert set(live.jobs().values()) == {"COMPLETED"}

    live.lab.env["SLURM_TIME_FORMAT"] = "%s"
    submits, starts, ends = (
        {job: int(at) for job, at in live.jobs(field=field).items()}
        for field in ("SubmitTime", "StartTime", "EndTime")
    )
    settings, vms = configuration.load(live.config), live.cloud.launched
    prices = {name: size.price for name, size in settings.pools["cpu"].sizes.items()}
    real = Figures(
        sum(prices[vm.size] * (vm.ended - vm.launched) for vm in vms) / 3600,
        len(vms),
        statistics.mean(starts[job] - submits[job] for job in played),
    )

    launched = {vm.name: vm.launched for vm in vms}
    opened = [n.ready_at - launched[n.name] for n in JournalReader(live.state_dir).nodes(0) if n.ready_at]
    boot_time = statistics.mean(opened) - settings.scheduler.poll / 2
    history = [job._replace(runtime=ends[name] - starts[name]) for name, job in played.items()]
    run = replay(history, settings, boot_time, delays=Delays(backfill=1))
    cost = sum(vm.offer.price * (vm.terminated - vm.launched) for vm in run.vms) / 3600
    return real, Figures(cost, len(run.vms), run.mean_wait)
