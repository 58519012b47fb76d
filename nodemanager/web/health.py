"""Sums up the list of problems in a word or two, for the page's top bar, its title and its icon."""

from typing import NamedTuple

from nodemanager.model.wording import counted
from nodemanager.reports import Report
from nodemanager.reports.problem import ProblemKind


class Health(NamedTuple):
    """What a reader sees of the cluster at a glance."""

    level: str
    """The level of the worst problem, or "fine"."""
    label: str
    is_current: bool = True
    """Whether the page shows the scheduler and the clouds as they are now."""


NO_ANSWER = Health("error", "No answer", is_current=False)


def health_of(status: Report) -> Health:
    problems = status["problems"]
    if not problems:
        return Health("fine", "OK")
    kinds, worst = {problem["kind"] for problem in problems}, problems[0]["level"]
    if ProblemKind.STALE in kinds:
        return Health(worst, "Stale data", is_current=False)
    if ProblemKind.STANDBY in kinds:
        return Health(worst, "Standby", is_current=False)
    noun = "notice" if worst == "notice" else "problem"
    return Health(worst, counted(len(problems) + status["problems_left_out"], noun))
