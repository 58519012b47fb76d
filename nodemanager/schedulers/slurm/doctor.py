"""Checks a live Slurm for anything that would keep nodes from running jobs. Changes nothing."""

import os
import pwd
import time
from collections.abc import Iterator, Sequence

from nodemanager.model.errors import SchedulerError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.conf_checks import check_config
from nodemanager.schedulers.slurm.site import CLOCK, Config, read_config, why_too_old
from nodemanager.schedulers.slurm.site_checks import check_site
from nodemanager.schedulers.slurm.survey import Survey, read_survey
from nodemanager.schedulers.slurm.topology_checks import check_topology
from nodemanager.settings.schema import Settings

_CLOCK_TOLERANCE_S = 30


def diagnose(commands: Commands, settings: Settings, offers: Sequence[Offer]) -> Iterator[Finding]:
    try:
        yield from _findings(commands, settings, offers)
    except SchedulerError as error:
        cure = "Check PATH and SLURM_CONF, and that munged and slurmctld run: `scontrol ping` must work here."
        yield Finding(Level.ERROR, "Slurm controller", f"{error}.", cure)


def _findings(commands: Commands, settings: Settings, offers: Sequence[Offer]) -> Iterator[Finding]:
    too_old = why_too_old(commands.run("scontrol", "--version"))
    config = Config() if too_old else read_config(commands)
    if too_old := too_old or why_too_old(config["SLURM_VERSION"]):
        yield Finding(Level.ERROR, "Slurm version", f"{too_old}.", "Upgrade Slurm.")
        return
    yield Finding(Level.OK, "Slurm version", f"The controller runs {config['SLURM_VERSION']}.")
    yield _clock(config)
    yield from _access(commands, config)
    survey = read_survey(commands, config, settings, offers)
    yield from check_config(survey)
    yield from check_topology(commands, survey)
    yield from _accounting(commands, survey)
    yield from check_site(survey, offers)
    yield from (_pool(survey, name) for name, pool in settings.pools.items() if pool.sizes)


def _clock(config: Config) -> Finding:
    ahead_s = time.time() - config.number(CLOCK)
    if abs(ahead_s) < _CLOCK_TOLERANCE_S:
        return Finding(Level.OK, "Slurm clock", "This machine's clock agrees with the controller's.")
    message = (
        f"This machine is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} the controller."
    )
    return Finding(Level.WARNING, "Slurm clock", message, "Run NTP on both: munge fails at 300 s.")


def _access(commands: Commands, config: Config) -> Iterator[Finding]:
    user = _user_name()
    privileged = os.geteuid() == 0 or config["SlurmUser"].endswith(f"({os.geteuid()})")
    if not privileged and "rl_enable" in config.options("SlurmctldParameters"):
        message = (
            f"Slurm limits the rate of user {user}'s requests, which delays polls, drains and the lease."
        )
        yield Finding(Level.WARNING, "rl_enable", message, f"Run as SlurmUser, {config['SlurmUser']}.")
    if not privileged and "slurmdbd" in config["AccountingStorageType"]:
        level = commands.run("sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel")
        privileged = level.strip() == "Administrator"
    cure = f"Run as SlurmUser, {config['SlurmUser']}, or give {user} AdminLevel=Administrator with sacctmgr."
    if privileged:
        yield Finding(Level.OK, "privileges", f"User {user} may change nodes.")
    else:
        yield Finding(Level.ERROR, "privileges", f"User {user} may not create, drain or delete nodes.", cure)
    hidden = sorted(config.options("PrivateData").keys() & {"jobs", "nodes", "partitions"})
    if hidden and not privileged:
        yield Finding(
            Level.ERROR, "PrivateData", f"PrivateData hides {' and '.join(hidden)} from user {user}.", cure
        )
    else:
        yield Finding(Level.OK, "PrivateData", f"User {user} sees every job and node.")


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _accounting(commands: Commands, survey: Survey) -> Iterator[Finding]:
    if "slurmdbd" not in survey.config["AccountingStorageType"]:
        return
    cpus = sum(offer.templates * int(offer.machine.capacity.cpus) for offer in survey.offers)
    message = f"slurmdbd counts the templates' {cpus} CPUs in the cluster's size, as sreport shows it."
    yield Finding(Level.OK, "accounting", message)
    federation = commands.run("scontrol", "show", "federation").splitlines()
    if any(line.startswith("Sibling:") for line in federation):
        message = "A job waits in every cluster of the federation, and each daemon would buy VMs for it."
        cure = "Run nodemanager in one cluster of the federation, or have jobs name theirs with --clusters."
        yield Finding(Level.WARNING, "federation", message, cure)


def _pool(survey: Survey, pool: str) -> Finding:
    """Check that each size of the pool is in a partition, and that one of those is up."""
    subject = f"pool {pool}"
    places = {key.size: partitions for key, partitions in survey.places.items() if key.pool == pool}
    if nowhere := [size for size, partitions in places.items() if partitions == frozenset()]:
        which = "The pool is" if len(nowhere) == len(places) else f"Its size {nowhere[0]} is"
        cure = "Add the NodeSet and PartitionName lines that `nodemanager slurm-conf --diff` prints."
        return Finding(Level.ERROR, subject, f"{which} in no partition, so it can run no job.", cure)
    if None in places.values():
        message = "Its partitions are unknown: it has no templates yet, and slurm.conf cannot be read here."
        return Finding(Level.WARNING, subject, message, "Start the daemon, then run doctor again.")
    names = sorted({name for partitions in places.values() for name in partitions or ()})
    if all(survey.partitions.get(name, Config())["State"] != "UP" for name in names):
        message = f"It serves only partition {', '.join(names)}, which is not up."
        return Finding(
            Level.WARNING, subject, message, f"Run `scontrol update Partition={names[0]} State=UP`."
        )
    return Finding(Level.OK, subject, f"It serves partition {', '.join(names)}.")
