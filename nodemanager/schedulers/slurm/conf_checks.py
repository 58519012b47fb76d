"""Checks slurm.conf and cgroup.conf for settings that stop dynamic nodes or make every job fail."""

import ipaddress
import re
from collections.abc import Iterator

from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.slurm import conf_edits, power_saving
from nodemanager.schedulers.slurm.conf_edits import RESTART
from nodemanager.schedulers.slurm.site import Config
from nodemanager.schedulers.slurm.survey import Survey

_EVERYWHERE = "on the controller and in the image."


def check_config(survey: Survey) -> Iterator[Finding]:
    yield _select_type(survey)
    yield _memory(survey)
    yield _tree_width(survey)
    yield _backfill(survey)
    yield power_saving.check(survey)
    if edit := conf_edits.gres_types(survey):
        message = (
            f"GresTypes lacks {', '.join(conf_edits.missing_gres_types(survey))}, which some sizes have."
        )
        yield Finding(Level.ERROR, "GresTypes", message, edit.cure)
    if edit := conf_edits.configless(survey):
        message = "A pool sets boot.conf_server, but the controller does not hand out its configuration."
        yield Finding(Level.ERROR, "configless", message, edit.cure)
    yield from _controller_address(survey.config)
    yield from _spreading(survey)
    yield from _requeueing(survey)
    yield from list(_check_cgroups(survey.config)) or [
        Finding(Level.OK, "cgroups", "No setting known to fail jobs.")
    ]
    yield _node_count(survey)


def _select_type(survey: Survey) -> Finding:
    if edit := conf_edits.select_type(survey):
        message = f"It is {survey.config['SelectType']}, which has no dynamic nodes."
        return Finding(Level.ERROR, "SelectType", message, edit.cure)
    return Finding(Level.OK, "SelectType", "It is select/cons_tres.")


def _memory(survey: Survey) -> Finding:
    if edit := conf_edits.counted_memory(survey):
        message = "Slurm does not count memory, so it packs more jobs on a node than were planned for it."
        return Finding(Level.WARNING, "memory", message, edit.cure)
    if edit := conf_edits.default_memory(survey):
        message = "Unless its partition has a default, a job that names no memory needs a VM of its own."
        return Finding(Level.WARNING, "memory", message, edit.cure)
    for name, fields in survey.our_partitions().items():
        offers = (offer for offer in survey.offers if name in (survey.places[offer.key] or ()))
        most_mib = max(offer.machine.capacity.memory_mib for offer in offers)
        defaults = (
            each.number(key) for each in (fields, survey.config) for key in conf_edits.MEMORY_DEFAULTS
        )
        if (default_mib := next(filter(None, defaults), 0)) > most_mib:
            message = (
                f"A job of partition {name} that names no memory gets {default_mib} MiB, which no size has."
            )
            cure = "Give the partition a lower DefMemPerCPU, or add a larger size."
            return Finding(Level.WARNING, "memory", message, cure)
    return Finding(Level.OK, "memory", "Slurm counts memory, and has a default for it.")


def _tree_width(survey: Survey) -> Finding:
    width = survey.config.number("TreeWidth")
    if not (edit := conf_edits.tree_width(survey)):
        return Finding(Level.OK, "TreeWidth", f"It is {width}.")
    level = Level.ERROR if survey.settings.limits.max_nodes > width else Level.WARNING
    message = f"It is {width}. Any more nodes than that must forward messages, which dynamic nodes cannot do."
    return Finding(level, "TreeWidth", message, edit.cure)


def _backfill(survey: Survey) -> Finding:
    interval_s = conf_edits.backfill_interval_s(survey)
    plugin, parameters = conf_edits.scheduler_type(survey), conf_edits.scheduler_parameters(survey)
    cure = f"Set {' and '.join(str(edit) for edit in (plugin, parameters) if edit)} {RESTART}"
    if plugin or interval_s is None:
        message = "Backfill is off, so a job that waits for a VM keeps later jobs from nodes that are idle."
        return Finding(Level.ERROR, "backfill", message, cure)
    if parameters:
        message = f"Backfill runs every {interval_s} s, and jobs may wait that long beside idle nodes."
        return Finding(Level.WARNING, "backfill", message, cure)
    return Finding(Level.OK, "backfill", f"Backfill runs every {interval_s} s.")


def _node_count(survey: Survey) -> Finding:
    allowed, needed = survey.config.number("MaxNodeCount"), survey.records_needed()
    message = f"It is {allowed}, and VMs, templates and other nodes need up to {needed}."
    if allowed >= needed:
        return Finding(Level.OK, "MaxNodeCount", message)
    return Finding(Level.ERROR, "MaxNodeCount", message, f"Set MaxNodeCount={needed} or more {RESTART}")


def _controller_address(config: Config) -> Iterator[Finding]:
    address = config["SlurmctldAddr"] or re.sub(r".*\((.*)\)", r"\1", config["SlurmctldHost[0]"])
    try:
        is_local = ipaddress.ip_address(address).is_loopback
    except ValueError:
        is_local = address == "localhost"
    if is_local:
        message = (
            f"A VM that has this slurm.conf looks for the controller at {address}, which is the VM itself."
        )
        cure = f"Give an address that the VMs can reach, as in SlurmctldHost=head(10.0.0.5), {RESTART}"
        yield Finding(Level.WARNING, "SlurmctldHost", message, cure)


def _spreading(survey: Survey) -> Iterator[Finding]:
    harm = "jobs go to the least loaded node, so VMs seldom fall idle and are billed for longer."
    spreading = [name for name, fields in survey.our_partitions().items() if fields["LLN"] == "YES"]
    if "cr_lln" in survey.config.options("SelectTypeParameters"):
        cure = "Remove CR_LLN from SelectTypeParameters, and set LLN=YES on the partitions that have no VMs."
        yield Finding(Level.WARNING, "LLN", f"Under CR_LLN, {harm}", cure)
    elif spreading:
        yield Finding(
            Level.WARNING, "LLN", f"In partition {spreading[0]}, {harm}", f"Remove its LLN=YES {RESTART}"
        )


def _requeueing(survey: Survey) -> Iterator[Finding]:
    on_demand = {offer.key.pool for offer in survey.offers if not offer.key.spot}
    only_spot = [pool for pool in survey.settings.pools if pool not in on_demand]
    if only_spot and survey.config["JobRequeue"].lower() in ("0", "no"):
        message = (
            f"It is off, so pool {only_spot[0]}, which has only spot VMs, serves only jobs with --requeue."
        )
        cure = f"Add on_demand to the pool's `markets`, or set JobRequeue=1 {RESTART}"
        yield Finding(Level.WARNING, "JobRequeue", message, cure)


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
