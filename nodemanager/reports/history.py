"""The `history` report: the journal's decisions about a node, a job or a period."""

import math
from collections.abc import Collection
from dataclasses import asdict
from itertools import islice

from nodemanager.journal import JournalReader
from nodemanager.model.records import Decision, Kind
from nodemanager.reports import Report
from nodemanager.reports.jobs import parent_of

_MAX_NODES_PER_JOB = 20


def history(
    journal: JournalReader,
    subject: str | None,
    span: tuple[float, float] = (-math.inf, math.inf),
    kinds: Collection[Kind] = (),
    limit: int = 100,
) -> Report:
    """Return the last `limit` decisions. Those for a job include the nodes that were booted for it."""

    def read(node: str | None = None, job: str | None = None) -> list[Decision]:
        return journal.decisions(
            node=node, job=job, kinds=kinds, since=span[0], until=span[1], limit=limit + 1
        )

    if subject is None or is_node(journal, subject):
        found = read(node=subject)
    else:
        job = subject if journal.decisions(job=subject, limit=1) else parent_of(subject)
        found = read(job=job)
        for name in _nodes_booted_for(journal, job):
            found += read(node=name)
        found = sorted(dict.fromkeys(found), key=lambda decision: decision.at)
    return {"decisions": [asdict(decision) for decision in found[-limit:]], "more": len(found) > limit}


def is_node(journal: JournalReader, name: str) -> bool:
    return bool(journal.node(name) or journal.decisions(node=name, limit=1))


def _nodes_booted_for(journal: JournalReader, job: str) -> list[str]:
    launches = journal.decisions(job=job, kinds=[Kind.LAUNCH], limit=_MAX_NODES_PER_JOB)
    records = (journal.node(name) for launch in launches for name in launch.nodes)
    names = (each.name for each in records if each and job in (each.booted_for, parent_of(each.booted_for)))
    return list(islice(names, _MAX_NODES_PER_JOB))
