"""Undoes squeue's merging of an array's waiting tasks into one row.

A task that was held, changed or requeued has a job record of its own. squeue folds it back into the array's
row, where only its reason shows, after a comma. So those records are listed apart, and taken out of the row.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from nodemanager.schedulers.slurm import rows, values
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands, name_lists
from nodemanager.schedulers.slurm.listing import Listing
from nodemanager.schedulers.slurm.rows import JobRow

_ARRAY_ROW = re.compile(rf"\d+{SEPARATOR}\d+{SEPARATOR}\d")
_SEVERAL_TASKS = re.compile(r"\d+[-,]")
_JOINED_REASONS = re.compile(r"(,[A-Z][A-Za-z]*)+$")
_SEARCH_LIFE_S = 10.0
_TASKS_PER_SEARCH = 100_000
"""A search has squeue print a short line for each task. Larger arrays take turns, or wait for a sign."""


class Arrays:
    """Finds the tasks that have their own records, and remembers them between polls."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._searched: dict[str, tuple[float, str]] = {}
        """For each array, when it was last searched, and the reasons that its tasks had added by then."""
        self._own_records: dict[str, set[str]] = {}
        """For each array, the job numbers of its waiting tasks that have their own records."""
        self._listing = Listing()
        self._array_rows: dict[str, JobRow] = {}
        """The rows of the last listing that belong to an array, by their text."""

    def unmerged(self, listing: Listing, now_mono: float) -> Listing:
        """Return squeue's rows with one more for each such task."""
        self._find_array_rows(listing)
        merged = {row.array: row for row in self._array_rows.values() if _is_merged(row)}
        self._search(merged, now_mono)
        numbers = sorted(number for each in self._own_records.values() for number in each)
        if not numbers:
            return listing
        listed = {row.number for row in self._array_rows.values()}
        tasks = defaultdict(list)
        for job_list in name_lists([number for number in numbers if number not in listed]):
            for text in rows.read_waiting(self._commands, job_list):
                row = rows.parse_row(text)
                if row.array in merged and row.task.isdigit() and text not in self._array_rows:
                    tasks[row.array].append(row)
        rests = {
            SEPARATOR.join(merged[array]): SEPARATOR.join(_without(merged[array], own))
            for array, own in tasks.items()
        }
        return listing.edited(rests, [SEPARATOR.join(row) for own in tasks.values() for row in own])

    def _find_array_rows(self, listing: Listing) -> None:
        new = filter(_ARRAY_ROW.match, listing.unshared_rows(self._listing))
        found = {text: self._array_rows.get(text) or rows.parse_row(text) for text in new}
        for text in self._listing.unshared_rows(listing):
            self._array_rows.pop(text, None)
        self._array_rows |= found
        self._listing = listing

    def _search(self, merged: dict[str, JobRow], now_mono: float) -> None:
        """Look anew at the arrays whose joined reasons have changed, and at some not looked at lately."""
        self._searched = {array: self._searched.get(array, (-math.inf, "")) for array in merged}
        self._own_records = {array: each for array, each in self._own_records.items() if array in merged}
        due, budget = [], float(_TASKS_PER_SEARCH)
        for array, (searched_mono, reasons) in sorted(self._searched.items(), key=lambda item: item[1]):
            if _joined_reasons(merged[array]) != reasons:
                due.append(array)
            elif now_mono - searched_mono >= _SEARCH_LIFE_S and (count := _count(merged[array])) <= budget:
                due.append(array)
                budget -= count
        found: dict[str, set[str]] = {array: set() for array in due}
        for job_list in name_lists(due):
            argv = ["squeue", "-a", "-r", "-t", "PENDING", *rows.only(job_list)]
            for line in self._commands.table(argv, ("JobID", "ArrayJobID")):
                number, _, array = line.partition(SEPARATOR)
                if number != array and array in found:
                    found[array].add(number)
        self._own_records |= found
        self._searched |= {array: (now_mono, _joined_reasons(merged[array])) for array in due}


def _is_merged(row: JobRow) -> bool:
    return row.number == row.array and _SEVERAL_TASKS.match(row.task) is not None


def _joined_reasons(row: JobRow) -> str:
    match = _JOINED_REASONS.search(row.reason)
    return match[0] if match else ""


def _count(row: JobRow) -> float:
    try:
        return values.task_count(row.task.partition("%")[0])
    except ValueError:
        return math.inf


def _without(row: JobRow, tasks: Sequence[JobRow]) -> JobRow:
    """Return the array's row without these tasks and their reasons."""
    ranges, percent, throttle = row.task.partition("%")
    indices = sorted(int(task.task) for task in tasks)
    try:
        ranges = values.tasks_without(ranges, indices) or ranges
    except ValueError:
        return row  # The queue reports the row as unreadable.
    return row._replace(task=ranges + percent + throttle, reason=_JOINED_REASONS.sub("", row.reason))
