"""Chooses which nodes `status` lists, and in what order."""

from collections.abc import Sequence
from typing import NamedTuple

from nodemanager.model.records import NodeRecord
from nodemanager.reports import Report

STATES = ("lost", "unknown", "drained", "draining", "terminating", "requested", "booting", "idle", "busy")
"""The node states in listing order: those most likely to need an operator come first."""
_RANKS = {state: rank for rank, state in enumerate(STATES)}


class Selection(NamedTuple):
    """A filter on the nodes, and the page of the matching ones to show."""

    search: str = ""
    """Words that must each be found in the name, alias, pool, size, state or reason."""
    offset: int = 0
    limit: int | None = None

    def apply(self, rows: Sequence[Report]) -> Report:
        for word in self.search.lower().split():
            rows = [row for row in rows if _mentions(row, word)]
        rows = sorted(rows, key=lambda row: _RANKS.get(row["state"], 0))
        return {"nodes_matching": len(rows), "nodes": rows[self.offset :][: self.limit]}


def node_row(record: NodeRecord, state: str, reason: str, held: bool, outdated: bool) -> Report:
    return {
        "name": record.name,
        "alias": "",
        "pool": record.pool,
        "size": record.size,
        "state": state,
        "reason": reason,
        "price": record.price,
        "launched_at": record.launched_at,
        "held": held,
        "outdated": outdated,
        "unused_since": None,
        "unused_cost": 0.0,
    }


def _mentions(row: Report, word: str) -> bool:
    """Return whether a word matches a row. A state's name matches only the state, and never a reason."""
    if word in _RANKS:
        return bool(row["state"] == word)
    return word in f"{row['name']} {row['alias']} {row['pool']} {row['size']} {row['reason']}".lower()
