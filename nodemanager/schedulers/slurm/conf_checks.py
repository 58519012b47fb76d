"""Checks slurm.conf and cgroup.conf for settings that stop dynamic nodes or make every job fail."""

from collections.abc import Iterator, Sequence

from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer
from nodemanager.schedulers.slurm import conf
from nodemanager.schedulers.slurm.site import Config
from nodemanager.settings.schema import Settings

RESTART = "in slurm.conf, and restart slurmctld."
_EVERYWHERE = "on the controller and in the image."
_SLOW_BACKFILL_S = 10


def check_config(config: Config, settings: Settings, offers: Sequence[Offer]) -> Iterator[Finding]:
    yield _select_type(config)
    yield _memory(config)
    yield _tree_width(config, settings)
    yield _backfill(config)
    yield _power_saving(config)
    if missing := [name for name in conf.gres_types(offers) if name not in config.options("GresTypes")]:
        message = f"GresTypes lacks {', '.join(missing)}, which some sizes have."
        yield Finding(Level.ERROR, "GresTypes", message, f"Add {','.join(missing)} to GresTypes {RESTART}")
    fetching = any(pool.boot.conf_server for pool in settings.pools.values())
    if fetching and "enable_configless" not in config.options("SlurmctldParameters"):
        message = "A pool sets boot.conf_server, but the controller does not hand out its configuration."
        cure = f"Add enable_configless to SlurmctldParameters {RESTART}"
        yield Finding(Level.ERROR, "configless", message, cure)
    yield from list(_check_cgroups(config)) or [
        Finding(Level.OK, "cgroups", "No setting known to fail jobs.")
    ]


def _select_type(config: Config) -> Finding:
    if config["SelectType"] == "select/cons_tres":
        return Finding(Level.OK, "SelectType", "It is select/cons_tres.")
    message = f"It is {config['SelectType']}, which has no dynamic nodes."
    return Finding(Level.ERROR, "SelectType", message, f"Set SelectType=select/cons_tres {RESTART}")


def _memory(config: Config) -> Finding:
    if not config.counts_memory:
        message = "Slurm does not count memory, so it packs more jobs on a node than were planned for it."
        return Finding(Level.WARNING, "memory", message, f"Set SelectTypeParameters=CR_Core_Memory {RESTART}")
    if not config.number("DefMemPerCPU") and not config.number("DefMemPerNode"):
        message = "Unless its partition has a default, a job that names no memory needs a VM of its own."
        return Finding(Level.WARNING, "memory", message, f"Set DefMemPerCPU {RESTART}")
    return Finding(Level.OK, "memory", "Slurm counts memory, and has a default for it.")


def _tree_width(config: Config, settings: Settings) -> Finding:
    width = config.number("TreeWidth")
    # From 23.11 on, a message carries the addresses of the nodes to which it is to be forwarded.
    if width >= conf.WIDEST_TREE or config["SLURM_VERSION"] >= "23.11":
        return Finding(Level.OK, "TreeWidth", f"It is {width}.")
    level = Level.ERROR if settings.limits.max_nodes > width else Level.WARNING
    message = f"It is {width}. Any more nodes than that must forward messages, which dynamic nodes cannot do."
    return Finding(level, "TreeWidth", message, f"Set TreeWidth={conf.WIDEST_TREE} {RESTART}")


def _backfill(config: Config) -> Finding:
    stated = config.options("SchedulerParameters").get("bf_interval", "30")
    cure = f"Set SchedulerType=sched/backfill and SchedulerParameters={conf.SCHEDULER_PARAMETERS} {RESTART}"
    if config["SchedulerType"] != "sched/backfill" or not stated.isdigit():
        message = "Backfill is off, so a job that waits for a VM keeps later jobs from nodes that are idle."
        return Finding(Level.ERROR, "backfill", message, cure)
    if int(stated) > _SLOW_BACKFILL_S:
        message = f"Backfill runs every {stated} s, and jobs may wait that long beside idle nodes."
        return Finding(Level.WARNING, "backfill", message, cure)
    return Finding(Level.OK, "backfill", f"Backfill runs every {stated} s.")


def _power_saving(config: Config) -> Finding:
    if not (config["SuspendProgram"] and config["ResumeProgram"]):
        return Finding(Level.OK, "power saving", "Slurm's own power saving is off.")
    cure = "Set SuspendTime=INFINITE, both overall and in the partitions that hold nodemanager's nodes."
    if config["SuspendTime"][:1].isdigit():
        message = f"Slurm powers down nodes that are idle for {config['SuspendTime']}, ours included."
        return Finding(Level.ERROR, "power saving", message, cure)
    message = "Slurm has a SuspendProgram, and powers down idle nodes of any partition with a SuspendTime."
    return Finding(Level.WARNING, "power saving", message, cure)


def _check_cgroups(config: Config) -> Iterator[Finding]:
    def on(key: str) -> bool:
        return config[key].lower() == "yes"

    task_cgroup = "cgroup" in config["TaskPlugin"]
    if on("ConstrainKmemSpace"):
        yield Finding(
            Level.ERROR,
            "ConstrainKmemSpace",
            'It leaks kernel memory on older kernels, until every job fails with "No space left on device".',
            f"Set ConstrainKmemSpace=no in cgroup.conf, {_EVERYWHERE}",
        )
    if task_cgroup and on("ConstrainCores") and "affinity" not in config["TaskPlugin"]:
        yield Finding(
            Level.WARNING,
            "TaskPlugin",
            "task/cgroup confines jobs to cores, but without task/affinity nothing binds their tasks.",
            f"Set TaskPlugin=task/affinity,task/cgroup {_EVERYWHERE}",
        )
    # Slurm will not start with ConstrainRAMSpace as well, but the image's cgroup.conf may set that.
    if task_cgroup and "overmemorykill" in config.options("JobAcctGatherParams"):
        yield Finding(
            Level.ERROR if on("ConstrainRAMSpace") else Level.WARNING,
            "OverMemoryKill",
            "With task/cgroup, it enforces memory limits twice wherever cgroup.conf constrains memory too.",
            f"Remove OverMemoryKill from JobAcctGatherParams, {_EVERYWHERE}",
        )
    if config["JobAcctGatherType"] == "jobacct_gather/cgroup":
        yield Finding(
            Level.WARNING,
            "JobAcctGatherType",
            "jobacct_gather/cgroup makes further cgroups for each task, and a node can run out of them.",
            f"Unless you need its figures, set JobAcctGatherType=jobacct_gather/linux {_EVERYWHERE}",
        )
