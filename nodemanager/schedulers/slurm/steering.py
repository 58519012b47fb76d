"""Adds our features to the constraints of waiting jobs, and takes them off again.

They follow the owner's constraint: `OWN&(nodemanager=lab)&(instancetype=a|instancetype=b)&(market=spot)`.
Slurm reads a constraint from left to right, so the owner's part keeps its meaning. Ours is known by its first
group, so it can be taken off by any later daemon, with or without a journal.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, islice
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import cluster_feature, market_feature, size_feature
from nodemanager.model.snapshot import Steering
from nodemanager.schedulers.slurm import jobs, rows, values
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands, name_lists

_SIZE = rf"{size_feature('')}[^&|()]+"
_UPDATES_PER_CALL = 50
"""Each different constraint takes a command, and no poll can run meanwhile."""


class Parts(NamedTuple):
    """A job's constraint, taken apart."""

    own: str
    steering: Steering | None


def split(constraint: str, cluster: str) -> Parts:
    """Separate what we have added from what the owner wrote before it, or has since written after it."""
    constraint = values.given(constraint)
    match = re.search(
        rf"(?:^|&)\({cluster_feature(cluster)}\)"
        rf"(?:&\((?P<sizes>{_SIZE}(?:\|{_SIZE})*)\))?"
        rf"(?:&\((?P<market>{market_feature(True)}|{market_feature(False)})\))?(?=[&,]|$)",
        constraint,
    )
    if not match:
        return Parts(constraint, None)
    own = constraint[: match.start()] + constraint[match.end() :]
    sizes = frozenset(each.partition("=")[2] for each in (match["sizes"] or "").split("|") if each)
    spot = match["market"] == market_feature(True) if match["market"] else None
    return Parts(own.lstrip("&,"), Steering(sizes, spot))


def can_extend(own: str) -> bool:
    """Return False for a constraint with a count, such as `a*2`. Slurm refuses or misreads what follows."""
    return "*" not in own


def _groups(steering: Steering) -> list[str]:
    """Return the groups that name the sizes and the market."""
    sizes = "|".join(map(size_feature, sorted(steering.sizes)))
    market = "" if steering.spot is None else market_feature(steering.spot)
    return [f"({group})" for group in (sizes, market) if group]


class _Row(NamedTuple):
    """A waiting job, a component of a heterogeneous one, or one task of an array."""

    number: str
    array: str
    task: str
    leader: str
    offset: str
    constraint: str

    @property
    def id(self) -> str:
        if self.leader != "N/A":
            return self.leader
        return self.number if self.task == "N/A" else f"{self.array}_{self.task}"


class JobSteering:
    """Changes the constraints of one cluster's waiting jobs."""

    def __init__(self, commands: Commands, cluster: str) -> None:
        self._commands, self._cluster = commands, cluster
        self._written: dict[str, set[str]] = {}
        """The groups that we have given to each steered job, by its number. Any other is its owner's edit."""
        self._unconfirmed: dict[str, Steering] = {}
        """What we last wrote to each job, until a poll shows it there."""

    def confirm(self, present: Mapping[str, Steering]) -> None:
        """Forget our earlier choices for each job that has the latest. Its owner may go back to one."""
        for job, steering in list(self._unconfirmed.items()):
            if present.get(job) == steering and job in self._written:
                self._written[job] = set(_groups(steering))
            if present.get(job) in (steering, None):
                del self._unconfirmed[job]

    def update(
        self, wanted: Mapping[str, Steering], present: Mapping[str, Steering], waiting: Collection[str]
    ) -> None:
        """Change the jobs whose `present` steering is not the wanted one. `waiting` has every job's id.

        Slurm has no conditional write, so each constraint is read again just before it is changed.
        """
        due = sorted(job for job in {*wanted, *present} if wanted.get(job) != present.get(job))
        new_constraints: dict[_Row, str] = {}
        written: dict[str, set[str]] = {}
        for row in self._read(due):
            # A task that Slurm has split off since the last poll goes with its array.
            job = row.id if row.id in waiting else row.array
            new_constraints[row] = self._constraint(row, wanted.get(job), written)
        steered = {job.partition("_")[0] for job in {*wanted, *present}}
        self._written = {job: groups for job, groups in self._written.items() if job in steered} | written
        by_setting = defaultdict(list)
        for target, constraint in _targets(new_constraints, set(due)):
            by_setting[f"Features={constraint}"].append(target)
        jobs.update(self._commands, dict(islice(by_setting.items(), _UPDATES_PER_CALL)))

    def _constraint(self, row: _Row, steering: Steering | None, written: dict[str, set[str]]) -> str:
        """Return the constraint that the job is to have, and note in `written` what we put into it."""
        own, present = split(row.constraint, self._cluster)
        ours = self._written.get(row.number) if row.number == row.array else None
        if present and ours is not None and (edits := [g for g in _groups(present) if g not in ours]):
            # The edited groups become the owner's own, and the next plan starts from those.
            return "&".join(filter(None, (own, *edits)))
        if steering is None or not can_extend(own):
            return own
        written[row.number] = {*(ours or _groups(present or Steering())), *_groups(steering)}
        self._unconfirmed[row.number] = steering
        return "&".join(filter(None, (own, f"({cluster_feature(self._cluster)})", *_groups(steering))))

    def _read(self, ids: list[str]) -> Iterator[_Row]:
        """List the tasks of an array one by one. In one row, squeue would hide those that were changed."""
        columns = ("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "Feature")
        for job_list in name_lists(ids):
            argv = ["squeue", "-a", "-r", "-t", "PENDING", *rows.only(job_list)]
            for line in self._commands.table(argv, columns):
                if line.count(SEPARATOR) != len(columns) - 1:
                    raise SchedulerError("squeue's list of jobs is garbled")
                yield _Row(*line.split(SEPARATOR))


def _targets(new_constraints: Mapping[_Row, str], listed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the ids, as scontrol takes them, of the jobs whose constraint changes, each with the new one.

    The tasks of an array that was `listed` whole share one id, or Slurm would make a job record for each. Any
    other task is named alone, because a range could include tasks that were not read.
    """

    def change(row: _Row) -> str | None:
        return None if new_constraints[row] == values.given(row.constraint) else new_constraints[row]

    tasks = []
    for row in new_constraints:
        if row.task.isdigit() and row.array in listed:
            tasks.append(row)
        elif (constraint := change(row)) is not None:
            yield (row.id if row.leader == "N/A" else f"{row.leader}+{row.offset}"), constraint
    tasks.sort(key=lambda row: (row.array, int(row.task)))
    ranges = defaultdict(list)
    for (array, constraint), neighbours in groupby(tasks, key=lambda row: (row.array, change(row))):
        if constraint is not None:
            indices = [row.task for row in neighbours]
            ranges[array, constraint].append(f"{indices[0]}-{indices[-1]}")
    for (array, constraint), each in ranges.items():
        for indices_text in name_lists(each):
            yield f"{array}_[{indices_text}]", constraint
