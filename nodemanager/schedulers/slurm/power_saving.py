"""Tells whether Slurm's own power saving would power our nodes down, by the rules of its power_save.c."""

import math
from collections.abc import Collection

from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.survey import Survey

SPARED = "SuspendTime=INFINITE"
"""What a partition needs to keep its nodes from being suspended. A node's longest SuspendTime counts."""
_EXCLUDES_NEW_NODES = (23, 2)
"""An older Slurm applies its exclusions only to the nodes that it had when it last read slurm.conf."""
_SUBJECT = "power saving"


def has_programs(survey: Survey) -> bool:
    return bool(survey.config["SuspendProgram"] and survey.config["ResumeProgram"])


def check(survey: Survey) -> Finding:
    if not has_programs(survey):
        return Finding(Level.OK, _SUBJECT, "Slurm's own power saving is off.")
    if powering := _powering_down_when_idle(survey):
        message = f"Partition {powering} has PowerDownOnIdle, so Slurm powers our nodes down after each job."
        return Finding(
            Level.ERROR, _SUBJECT, message, "Remove that setting, or our nodes from the partition."
        )
    if not (suspended := suspended_offers(survey)):
        return Finding(Level.OK, _SUBJECT, "Slurm's own power saving leaves our nodes alone.")
    offer, after_s = min(suspended, key=lambda each: each[1])
    message = f"Slurm powers down the nodes of pool {offer.key.pool} once they are idle for {after_s:g} s."
    cure = f"Put them in a partition with {SPARED} as well, as `nodemanager slurm-conf --diff` shows."
    if survey.places[offer.key] is None:
        return Finding(Level.WARNING, _SUBJECT, f"Unless their partitions prevent it, {message}", cure)
    return Finding(Level.ERROR, _SUBJECT, message, cure)


def suspended_offers(survey: Survey) -> list[tuple[Offer, float]]:
    """Return the offers whose nodes Slurm would suspend, each with the idle time after which it would."""
    if not has_programs(survey):
        return []
    times = ((offer, _suspend_time_s(survey, offer)) for offer in survey.offers)
    return [(offer, after_s) for offer, after_s in times if after_s < math.inf]


def _suspend_time_s(survey: Survey, offer: Offer) -> float:
    partitions = survey.places[offer.key] or frozenset()
    if not survey.is_before(*_EXCLUDES_NEW_NODES) and _is_excluded(survey, offer, partitions):
        return math.inf
    stated = [fields["SuspendTime"] for name, fields in survey.partitions.items() if name in partitions]
    own = [text for text in stated if text not in ("", "GLOBAL")]
    words = (text.partition(" ")[0] for text in own or [survey.config["SuspendTime"]])
    return max(int(word) if word.isdigit() else math.inf for word in words)


def _is_excluded(survey: Survey, offer: Offer, partitions: Collection[str]) -> bool:
    if "dynamic_norm" in survey.config.options("SuspendExcStates"):
        return True
    if any(name in partitions for name in survey.config["SuspendExcParts"].split(",")):
        return True
    # With a colon, the setting spares only so many of the nodes.
    listed = survey.config["SuspendExcNodes"]
    if not survey.file or ":" in listed:
        return False
    sets = (name for name in values.host_ranges(listed) if name in survey.file.node_sets)
    return any(survey.file.selected_by(name).include(offer.machine.features) for name in sets)


def _powering_down_when_idle(survey: Survey) -> str | None:
    ours = survey.our_partitions()
    return next((name for name, fields in ours.items() if fields["PowerDownOnIdle"] == "YES"), None)
