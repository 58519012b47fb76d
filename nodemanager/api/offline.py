"""Answers `explain`, `history` and `cost` from the journal alone, when the daemon is down."""

import time
from pathlib import Path

from nodemanager.api.journal_queries import (
    CostRequest,
    ExplainRequest,
    HistoryRequest,
    JournalQueries,
    parse_request,
    unknown_subject,
)
from nodemanager.journal import JournalReader
from nodemanager.model.errors import NodeManagerError
from nodemanager.reports import Report
from nodemanager.reports.jobs import parent_of
from nodemanager.reports.listing import Selection
from nodemanager.reports.offline_status import stored_status


def answer(state_dir: Path, command: str, arguments: Report) -> Report:
    journal, now = JournalReader(state_dir), time.time()
    status = stored_status(journal, Selection(), now)
    queries = JournalQueries(journal, now, status["timezone"])
    if command == "cost":
        report = queries.cost(parse_request(CostRequest, arguments), status["budget"])
        report["note"] += " Time since the daemon's last sample counts as idle."
    elif command == "history":
        request = parse_request(HistoryRequest, arguments)
        if request.subject is not None and not queries.knows(request.subject):
            raise unknown_subject(request.subject)
        report = queries.history(request)
    else:
        report = _explain(queries, status, parse_request(ExplainRequest, arguments))
    return {key: status[key] for key in ("cluster", "live", "at", "age", "timezone", "currency")} | report


def _explain(queries: JournalQueries, status: Report, request: ExplainRequest) -> Report:
    """Return the journal's record of a node or a job, with its state or verdict from the last status."""
    report = queries.explain(request) or {}
    for row in status["nodes"]:
        if row["name"] == request.subject:
            return {**report, **row}
    for group in status["queue"]:
        # The status does not say which tasks an array has, so it answers for the whole array.
        for job_id in (request.subject, parent_of(request.subject))[: 1 if report else 2]:
            if job_id in group["jobs"]:
                verdict = {key: group[key] for key in ("verdict", "reason", "setting")}
                return {"kind": "job", "id": job_id, **verdict, "is_last_known": True}
    if not report:
        raise NodeManagerError(f"the daemon is not running, and its journal has nothing on {request.subject}")
    return report
