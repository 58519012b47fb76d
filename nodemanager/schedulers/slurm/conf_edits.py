"""Works out each setting that a live slurm.conf must change, keeping the options that it has already.

Each function returns None if the live value will do.
"""

from typing import NamedTuple

from nodemanager.schedulers.slurm import conf
from nodemanager.schedulers.slurm.conf_file import MOST_NODES
from nodemanager.schedulers.slurm.site import Config
from nodemanager.schedulers.slurm.survey import Survey

RESTART = "in slurm.conf, and restart slurmctld."
SLOW_BACKFILL_S = 10
MEMORY_DEFAULTS = ("DefMemPerCPU", "DefMemPerNode")
_UNITS = ("CR_CPU", "CR_CORE", "CR_SOCKET")


class Edit(NamedTuple):
    """A line for slurm.conf, in place of any that has its key."""

    key: str
    value: str
    effect: str = ""
    """How it changes the way in which the site's own jobs run, if it does."""

    def __str__(self) -> str:
        return f"{self.key}={self.value}"

    @property
    def cure(self) -> str:
        return f"Set {self} {RESTART} {self.effect}".rstrip()


def select_type(survey: Survey) -> Edit | None:
    live = survey.config["SelectType"]
    if live == "select/cons_tres":
        return None
    effect = "Every slurmd must be restarted too."
    if live != "select/cons_res":
        effect = "Jobs then share nodes, and Slurm loses every running and waiting job at this change."
    return Edit("SelectType", "select/cons_tres", effect)


def counted_memory(survey: Survey) -> Edit | None:
    if survey.config.counts_memory:
        return None
    live = _items(survey, "SelectTypeParameters")
    unit = next((each for each in live if each.upper() in _UNITS), "CR_Core")
    value = ",".join([f"{unit}_Memory", *(each for each in live if each != unit)])
    effect = "Jobs on the site's own nodes then wait for free memory, and get only what they ask for."
    return Edit("SelectTypeParameters", value, effect)


def default_memory(survey: Survey) -> Edit | None:
    def has_default(fields: Config) -> bool:
        return any(map(fields.number, MEMORY_DEFAULTS))

    ours = survey.our_partitions().values()
    if has_default(survey.config) or (ours and all(map(has_default, ours))):
        return None
    mib = conf.memory_per_cpu(survey.offers)
    effect = (
        f"A job that names no memory then gets {mib} MiB for each CPU on the site's own nodes too, "
        "unless you set this on nodemanager's partitions alone."
    )
    return Edit("DefMemPerCPU", str(mib), effect)


def node_count(survey: Survey) -> Edit | None:
    needed = survey.records_needed()
    if survey.config.number("MaxNodeCount") >= needed:
        return None
    return Edit("MaxNodeCount", str(min(needed + conf.SPARE_NODES, max(needed, MOST_NODES))))


def tree_width(survey: Survey) -> Edit | None:
    # From 23.11 on, a message carries the addresses of the nodes to which it is to be forwarded.
    if survey.config.number("TreeWidth") >= conf.WIDEST_TREE or not survey.is_before(23, 11):
        return None
    effect = "The controller and srun then contact each of the site's own nodes directly, too."
    return Edit("TreeWidth", str(conf.WIDEST_TREE), effect)


def scheduler_type(survey: Survey) -> Edit | None:
    if survey.config["SchedulerType"] == "sched/backfill":
        return None
    return Edit("SchedulerType", "sched/backfill", "The site's own jobs may then start out of turn.")


def backfill_interval_s(survey: Survey) -> int | None:
    """Return the time between backfill's passes, or None if SchedulerParameters turns them off."""
    stated = survey.config.options("SchedulerParameters").get("bf_interval", "30")
    return int(stated) if stated.isdigit() else None


def scheduler_parameters(survey: Survey) -> Edit | None:
    if (backfill_interval_s(survey) or SLOW_BACKFILL_S + 1) <= SLOW_BACKFILL_S:
        return None
    kept = [each for each in _items(survey, "SchedulerParameters") if _name(each) != "bf_interval"]
    added = [each for each in conf.SCHEDULER_PARAMETERS.split(",") if _name(each) not in map(_name, kept)]
    effect = (
        "Backfill then runs more often for the site's own jobs too, which takes more of slurmctld's time."
    )
    return Edit("SchedulerParameters", ",".join(kept + added), effect)


def missing_gres_types(survey: Survey) -> list[str]:
    return [name for name in conf.gres_types(survey.offers) if name not in _items(survey, "GresTypes")]


def gres_types(survey: Survey) -> Edit | None:
    missing = missing_gres_types(survey)
    return Edit("GresTypes", ",".join(_items(survey, "GresTypes") + missing)) if missing else None


def configless(survey: Survey) -> Edit | None:
    fetching = any(pool.boot.conf_server for pool in survey.settings.pools.values())
    if not fetching or "enable_configless" in survey.config.options("SlurmctldParameters"):
        return None
    return Edit(
        "SlurmctldParameters", ",".join([*_items(survey, "SlurmctldParameters"), "enable_configless"])
    )


ALL = (
    select_type,
    counted_memory,
    default_memory,
    node_count,
    tree_width,
    scheduler_type,
    scheduler_parameters,
    gres_types,
    configless,
)


def _items(survey: Survey, key: str) -> list[str]:
    return [item.strip() for item in survey.config[key].split(",") if item.strip()]


def _name(option: str) -> str:
    return option.partition("=")[0].lower()
