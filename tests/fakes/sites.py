"""The modelled Slurm and a real one behind one interface, so that one test can check both."""

import itertools
import time

from nodemanager import schedulers
from nodemanager.model.demand import JobComponent, TaskGroup
from nodemanager.model.machines import Resources
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.fakes.lease import ModelLease
from nodemanager.simulator.fakes.slurm.state import Agent, Delays
from nodemanager.simulator.world import World
from tests.slurm.rig import settings_for
from tests.support.slurm_lab import wait_for

SIZES = {
    "small": {"cpus": 2, "memory": 4096, "price": 0.1, "features": ["tiny"]},
    "big": {"cpus": 8, "memory": 16384, "price": 0.4},
    "threaded": {"cpus": 4, "cores": 2, "memory": 8192, "price": 0.5},
    "gpu": {"cpus": 4, "memory": 8192, "gpus": 2, "price": 1, "features": ["accelerated"]},
}
PARTITIONS = {"main": None, "tiny": "tiny", "accelerated": "accelerated"}


class Site:
    """The operations that are the same for both, because they use only the Scheduler port."""

    def __init__(self):
        self.settings = settings_for(SIZES, pool={"whole_cores": True})
        self.offers = {offer.key.size: offer for offer in make_offers(self.settings)}

    def node(self, name):
        return self.port.read_nodes()[name]

    def set_drain_state(self, name, drain_state):
        seen = self.node(name)
        self.port.apply([SetDrainState(name, drain_state, seen.drain_state, seen.reason)])

    def add(self, **sizes):
        """Add nodes, given as name=size. They join in this order, and are then undrained together."""
        for name, size in sizes.items():
            self.join(name, size)
        self.port.apply([SetDrainState(name, DrainState.OPEN, DrainState.STARTUP) for name in sizes])

    def running(self):
        return {job.id: set(job.nodes) for job in self.port.read().running}

    def waiting(self):
        return {job.id: job for job in self.port.read().waiting}

    def started(self, job):
        """Wait until the job runs, and return its nodes."""
        return self.wait(lambda: self.running().get(job))


class Model(Site):
    """The modelled Slurm, on the virtual clock."""

    def __init__(self, backfill, slurmd_timeout):
        super().__init__()
        delays = Delays(backfill=1.0 if backfill else None)
        if slurmd_timeout:
            delays.not_responding, delays.down = slurmd_timeout / 3, slurmd_timeout * 4 / 3
        self.world = World(self.settings, delays=delays, partitions=PARTITIONS)
        self.port = self.world.scheduler
        self.port.advertise(list(self.offers.values()))
        self._ids = itertools.count(1)
        self.drain, self.resume, self.kill = self.port.drain, self.port.resume, self.port.kill_agent
        self.register_again = self.port.register_again
        self.stop_controller = self.port.stop_controller
        self.start_controller = self.port.restart_controller

    def lease_store(self):
        return ModelLease(self.port)

    def join(self, name, size):
        self.port.join(name, Agent(self.offers[size].machine, self.offers[size].weight))

    def submit(self, runtime=3600, *, minutes=None, nice=0, held=False, tasks=0, exclusive=False, **options):
        if tasks:
            options["shape"] = (JobComponent(Resources(), 1, tasks, (TaskGroup(tasks, Resources(1, 500)),)),)
        if exclusive:
            options["shape"] = (JobComponent(Resources(1, 500), all_cpus=True),)
        name = str(next(self._ids))
        limit, why = 60 * minutes if minutes else None, "it is held" if held else None
        self.world.submit(runtime, name=name, time_limit=limit, priority=-nice, not_ready=why, **options)
        return name

    def cancel(self, job):
        self.port.cancel(self.port.tasks[job])

    def release(self, job):
        self.port.release(self.port.tasks[job])

    def unix_time(self):
        return self.world.loop.unix_time()

    def wait(self, condition):
        for _ in range(600):
            if value := condition():
                return value
            self.world.run_for(0.1)
        raise AssertionError("it did not happen within a modelled minute")


def slurm_conf(backfill, slurmd_timeout):
    return [
        f"SchedulerType=sched/{'backfill' if backfill else 'builtin'}",
        "SchedulerParameters=bf_interval=1,batch_sched_delay=1",
        f"SlurmdTimeout={slurmd_timeout or 300}",
        "SelectTypeParameters=CR_Core_Memory",
        "PriorityType=priority/basic",  # From 23.11 the default gives every job priority 1.
        *(f"NodeSet={name}_set Feature={feature}" for name, feature in PARTITIONS.items() if feature),
        "PartitionName=main Nodes=ALL Default=YES",
        *(f"PartitionName={name} Nodes={name}_set" for name, feature in PARTITIONS.items() if feature),
    ]


class Real(Site):
    """A real Slurm in the lab."""

    def __init__(self, lab):
        super().__init__()
        self.lab, self.port = lab, schedulers.connect(self.settings)
        self.port.advertise(list(self.offers.values()))
        self.kill, self.wait, self.unix_time = lab.kill_node, wait_for, time.time
        self.stop_controller, self.start_controller = lab.stop_controller, lab.start_controller

    def lease_store(self):
        return schedulers.lease_store(self.settings)

    def join(self, name, size):
        conf = self.port.joining(self.offers[size], {}).details["slurmd_conf"]
        self.lab.add_node(name, f"{conf} RealMemory={self.offers[size].machine.capacity.memory_mib}")

    def submit(self, runtime=3600, *, fails=False, copies=1, throttle=None, features=(), **options):
        options = options if "tasks" in options else {"nodes": 1, "memory_mib": 500, **options}
        words = [_OPTIONS[name].format(value) for name, value in options.items()]
        words += [f"--constraint={feature}" for feature in features]
        if copies > 1:
            words.append(f"--array=0-{copies - 1}%{throttle or copies}")
        return self.lab.sbatch(" ".join(words), f"sleep {runtime}; exit {int(fails)}")

    def cancel(self, job):
        self.lab.run("scancel", job)

    def release(self, job):
        self.lab.run("scontrol", "release", job)

    def drain(self, name, reason):
        self.lab.update_node(name, "State=DRAIN", f"Reason={reason}")

    def resume(self, name):
        self.lab.update_node(name, "State=RESUME")

    def register_again(self, name):
        self.lab.kill_node(name)
        self.join(name, "small")


_OPTIONS = {
    "cpus": "--cpus-per-task={}",
    "memory_mib": "--mem={}",
    "gpus": "--gres=gpu:{}",
    "nodes": "--nodes={}",
    "tasks": "--ntasks={}",
    "partition": "--partition={}",
    "minutes": "--time={}",
    "nice": "--nice={}",
    "held": "--hold",
    "exclusive": "--exclusive",
    "requeue": "--no-requeue",
}
