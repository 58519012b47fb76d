"""The `status` report from the journal, for when the daemon is down.

Like the `status` command, this module imports nothing that is slow to load.
"""

from nodemanager.journal import JournalReader
from nodemanager.model.errors import JournalError
from nodemanager.model.records import NodeRecord
from nodemanager.reports import Report
from nodemanager.reports.listing import Selection, has_words, node_row
from nodemanager.reports.problem import ProblemKind, problem
from nodemanager.settings import DEFAULT_CURRENCY

# The keys of the journal's facts, which released versions have written.
SUMMARY = "last summary"
LAST_NODE_STATES = "last standings"
"""A list of [state, reason, held, outdated, names]. Nodes are grouped because most of them are alike."""

DAEMON_DOWN = "the daemon is not running, so nothing is launched or shut down, and VMs stay billed"


def stored_status(journal: JournalReader, selection: Selection, now: float) -> Report:
    """Return the last status that the daemon stored, with its age and the nodes that had not ended."""
    facts = journal.facts()
    if SUMMARY not in facts:
        raise JournalError(f"the daemon is not running, and {journal.path} holds no status yet")
    last_states = {name: fields for *fields, names in facts.get(LAST_NODE_STATES, ()) for name in names}
    records = journal.nodes(since=float("inf"))
    rows = [
        node_row(record, *(last_states.get(record.name) or _state_from_record(record))) for record in records
    ]
    summary: Report = facts[SUMMARY]
    down = problem("error", ProblemKind.DAEMON_DOWN, DAEMON_DOWN, since=summary["at"])
    report = {
        "currency": DEFAULT_CURRENCY,  # Older versions stored neither this nor the next.
        "account_budgets": [],
        **summary,
        "live": False,
        "age": round(max(now - summary["at"], 0), 1),
        "problems": [down, *summary["problems"]],
        "node_count": len(records),
        "price_per_hour": round(sum(record.price for record in records), 6),
    }
    if words := selection.words:
        report["queue"] = [
            row
            for row in report["queue"]
            if has_words(words, row["verdict"], row["reason"], *row["jobs"], *row["users"])
        ]
    return report | selection.nodes(report, rows)


def _state_from_record(record: NodeRecord) -> tuple[str, str, bool, bool]:
    """Return the state, reason, held and outdated of a node that is newer than the stored states."""
    if record.vm_id is None:
        state = "requested"
    elif record.ready_at is None:
        state = "booting"
    else:
        state = "unknown"
    return state, "it was launched just before the daemon ended", False, False
