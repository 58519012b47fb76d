"""The status as the journal last had it. Like the command itself, this imports nothing heavy."""

from nodemanager.journal import JournalReader
from nodemanager.model.errors import JournalError
from nodemanager.model.records import NodeRecord
from nodemanager.reports import Report
from nodemanager.reports.listing import Selection, node_row

SUMMARY = "last summary"
LAST_NODE_STATES = "last standings"
"""A list of [state, reason, held, outdated, names]. Most nodes share one with many others."""

DOWN = "the daemon is not running, so nothing is launched or shut down, and VMs stay billed"


def remembered_status(journal: JournalReader, selection: Selection, now: float) -> Report:
    facts = journal.facts()
    if SUMMARY not in facts:
        raise JournalError(f"the daemon is not running, and {journal.path} holds no status yet")
    standings = {name: standing for *standing, names in facts.get(LAST_NODE_STATES, ()) for name in names}
    records = journal.nodes(since=float("inf"))
    rows = [node_row(record, *standings.get(record.name) or _guess(record)) for record in records]
    summary: Report = facts[SUMMARY]
    down = {"level": "error", "message": DOWN, "setting": "", "since": summary["at"], "until": None}
    return {
        **summary,
        "live": False,
        "age": round(max(now - summary["at"], 0), 1),
        "problems": [down, *summary["problems"]],
        "node_count": len(records),
        "price_per_hour": round(sum(record.price for record in records), 6),
        **selection.of(rows),
    }


def _guess(record: NodeRecord) -> tuple[str, str, bool, bool]:
    state = "requested" if record.vm_id is None else "booting" if record.ready_at is None else "unknown"
    return state, "it was launched just before the daemon ended", False, False
