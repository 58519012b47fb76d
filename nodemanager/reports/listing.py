"""Chooses which nodes and which rows of the queue `status` lists, and in what order."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from nodemanager.model.demand import RunningJob
from nodemanager.model.records import NodeRecord
from nodemanager.reports import Report
from nodemanager.reports.formatting import STATES, node_flags, node_reason, node_size

T = TypeVar("T")

_RANKS = {state: rank for rank, state in enumerate(STATES)}


class Selection(NamedTuple):
    """A filter on the nodes and the queue, and the page of the matching nodes to show."""

    search: str = ""
    """Words that must each be found in a row."""
    offset: int = 0
    limit: int | None = None
    whole_queue: bool = False

    @property
    def words(self) -> set[str]:
        return set(self.search.lower().split())

    def nodes(self, report: Report, rows: Sequence[Report]) -> Report:
        """Return the fields that list the nodes. `report` gives the currency in which a row is read."""
        if words := self.words:
            rows = [row for row in rows if _node_matches(report, row, words)]
        rows = sorted(rows, key=lambda row: node_rank(row["problem"], row["held"], row["state"]))
        return {"nodes_matching": len(rows), "nodes": self.page(rows)}

    def page(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset :][: self.limit]


def node_rank(problem: str | None, held: bool, state: str) -> tuple[bool, bool, int]:
    """Return the key by which nodes are listed: those that most need an operator come first."""
    return not problem, not held, _RANKS.get(state, 0)


def node_row(
    record: NodeRecord, state: str, reason: str, held: bool, outdated: bool, jobs: Sequence[RunningJob] = ()
) -> Report:
    """Return a node's row. It names the jobs on the node or, until that joins, the job it was booted for."""
    owners = {job.id: job.user for job in jobs}
    if record.ready_at is None and record.booted_for:
        owners = {record.booted_for: record.user}
    return {
        "name": record.name,
        "alias": "",
        "pool": record.pool,
        "size": record.size,
        "spot": record.spot,
        "vm_id": record.vm_id,
        "state": state,
        "reason": reason,
        "price": record.price,
        "launched_at": record.launched_at,
        "held": held,
        "outdated": outdated,
        "problem": None,
        "job_ids": list(owners),
        "users": [user for user in dict.fromkeys(owners.values()) if user],
        "unused_since": None,
        "unused_cost": 0.0,
    }


def has_words(words: set[str], *texts: str) -> bool:
    text = " ".join(texts).lower()
    return all(word in text for word in words)


def some_of_each(rows: Sequence[T], most: int, kind: Callable[[T], Hashable]) -> list[T]:
    """Cut a list to `most` rows, in the same order. The kinds take turns, so that none hides another."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for index, row in enumerate(rows):
        turns.append((seen[kind(row)], index))
        seen[kind(row)] += 1
    return [rows[index] for index in sorted(index for _, index in sorted(turns)[:most])]


def _node_matches(report: Report, row: Report, words: set[str]) -> bool:
    """Return whether a row has all the words. A state's name matches only the state, and never a reason."""
    states = words.intersection(STATES)
    if states - {row["state"]}:
        return False
    return has_words(
        words - states,
        row["name"],
        row["alias"],
        row["state"],
        *node_flags(row),
        row["pool"],
        node_size(row),
        row["vm_id"] or "",
        *row["job_ids"],
        *row["users"],
        node_reason(report, row),
    )
