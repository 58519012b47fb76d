"""Writes what `slurm-conf --diff` prints: only the lines that the live Slurm lacks, with their effects."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Offer, cluster_feature
from nodemanager.schedulers.slurm import conf_edits, power_saving
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.schedulers.slurm.site import read_config, why_too_old
from nodemanager.schedulers.slurm.survey import Survey, read_survey
from nodemanager.settings.schema import Settings

_WIDTH = 110
_ACCESS_KEYS = ("AllowGroups", "AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos")


def diff_lines(settings: Settings, offers: Sequence[Offer]) -> str:
    """Return the text to merge into slurm.conf. Raises SchedulerError."""
    own = settings.scheduler if isinstance(settings.scheduler, SlurmSettings) else SlurmSettings()
    commands = Commands(own.timeout)
    config = read_config(commands)
    if reason := why_too_old(config["SLURM_VERSION"]):
        raise SchedulerError(reason)
    survey = read_survey(commands, config, settings, offers)
    if not (lines := [*_settings(survey), *_partition(survey)]):
        return f"# The live Slurm lacks no line for nodemanager's cluster {settings.cluster}.\n"
    head = (
        f"For nodemanager's cluster {settings.cluster}. Each line replaces any that sets the same key, or "
        "defines the same partition. Then restart slurmctld."
    )
    return "\n".join([*_comment(head), *lines, ""])


def _settings(survey: Survey) -> Iterator[str]:
    for edit in filter(None, (each(survey) for each in conf_edits.ALL)):
        if live := survey.config[edit.key]:
            yield from _comment(f"{edit.key} is now {live}.")
        if edit.effect:
            yield from _comment(f"WARNING: {edit.effect}")
        yield str(edit)


def _partition(survey: Survey) -> Iterator[str]:
    """Yield a partition of all our nodes, if some are in none or power saving would take them."""
    if all(survey.places.values()) and not power_saving.suspended_offers(survey):
        return
    cluster = survey.settings.cluster
    node_set = f"{cluster}_nodes"
    if None in survey.places.values():
        yield from _comment("slurm.conf cannot be read here, so it may have these lines already.")
    if not (survey.file and node_set in survey.file.node_sets):
        yield f"NodeSet={node_set} Feature={cluster_feature(cluster)}"
    spared = power_saving.has_programs(survey)
    if spared:
        yield from _comment("SuspendTime keeps power saving off these nodes, in their other partitions too.")
    lines = survey.file.partitions.values() if survey.file else ()
    if line := next((each for each in lines if each["Nodes"] == node_set), None):
        yield line.with_value(*power_saving.SPARED.split("=")) if spared else line.text
        return
    yield from _new_partition(survey, node_set, spared)


def _new_partition(survey: Survey, node_set: str, spared: bool) -> Iterator[str]:
    cluster, partitions = survey.settings.cluster, survey.partitions.values()
    names = itertools.chain([cluster], (f"{cluster}{number}" for number in itertools.count(2)))
    words = [f"PartitionName={next(name for name in names if name not in survey.partitions)}"]
    words.append(f"Nodes={node_set}")
    if not any(fields["Default"] == "YES" for fields in partitions):
        yield from _comment("WARNING: Default=YES gives VMs to the jobs that name no partition.")
        words.append("Default=YES")
    if any(fields[key] not in ("", "ALL") for fields in partitions for key in _ACCESS_KEYS):
        yield from _comment(
            "WARNING: Some of your partitions admit only certain users. Unless this one gets a list too, "
            "such as AllowGroups, anyone may have VMs bought through it."
        )
    yield " ".join([*words, power_saving.SPARED] if spared else words)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ", break_long_words=False)
