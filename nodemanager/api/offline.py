"""Answers from the journal alone, when the daemon is down."""

import time
from pathlib import Path

from nodemanager.api.journal_queries import Cost, Explain, History, JournalQueries, parsed, unknown
from nodemanager.journal import JournalReader
from nodemanager.model.errors import NodeManagerError
from nodemanager.reports import Report
from nodemanager.reports.jobs import parent_of
from nodemanager.reports.listing import Selection
from nodemanager.reports.offline_status import remembered_status


def answer(state_dir: Path, command: str, arguments: Report) -> Report:
    journal, now = JournalReader(state_dir), time.time()
    status = remembered_status(journal, Selection(), now)
    archive = JournalQueries(journal, now, status["timezone"])
    if command == "cost":
        report = archive.cost(parsed(Cost, arguments))
        report["note"] += " Time since the daemon last looked counts as idle."
    elif command == "history":
        asked = parsed(History, arguments)
        if asked.subject is not None and not archive.knows(asked.subject):
            raise unknown(asked.subject)
        report = archive.history(asked)
    else:
        report = _explain(archive, status, parsed(Explain, arguments))
    return {key: status[key] for key in ("cluster", "live", "at", "age", "timezone")} | report


def _explain(archive: JournalQueries, status: Report, asked: Explain) -> Report:
    report = archive.explain(asked) or {}
    for row in status["nodes"]:
        if row["name"] == asked.subject:
            return {**report, **row}
    for group in status["queue"]:
        if asked.subject in group["jobs"] or parent_of(asked.subject) in group["jobs"]:
            ruling = {key: group[key] for key in ("verdict", "reason", "setting")}
            return {"kind": "job", "id": asked.subject, **ruling}
    if not report:
        raise NodeManagerError(f"the daemon is not running, and its journal has nothing on {asked.subject}")
    return report
