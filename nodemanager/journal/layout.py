"""The journal's SQLite schema, its migrations, and the writing of records as rows."""

import json
import sqlite3
from pathlib import Path

from nodemanager.model.errors import JournalError
from nodemanager.model.records import Decision, Entry, JobRecord, NodeRecord, Sample

FILE_NAME = "journal.sqlite"

MIGRATIONS = (
    """
    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL,
        nodes TEXT NOT NULL, jobs TEXT NOT NULL, by TEXT NOT NULL
    );
    CREATE INDEX decisions_by_time ON decisions (at);
    CREATE TABLE mentions (
        decision INTEGER NOT NULL REFERENCES decisions ON DELETE CASCADE,
        role TEXT NOT NULL, name TEXT NOT NULL,
        PRIMARY KEY (decision, role, name)
    ) WITHOUT ROWID;
    CREATE INDEX mentions_by_name ON mentions (role, name);
    CREATE TABLE nodes (
        name TEXT PRIMARY KEY, launched_at REAL NOT NULL, ended_at REAL, record TEXT NOT NULL
    );
    CREATE INDEX nodes_by_end ON nodes (ended_at);
    CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE samples (
        series TEXT NOT NULL, at REAL NOT NULL, value TEXT NOT NULL, PRIMARY KEY (series, at)
    );
    """,
    """
    CREATE TABLE jobs (
        id TEXT NOT NULL, since REAL NOT NULL, seen_at REAL NOT NULL, state TEXT NOT NULL,
        user TEXT NOT NULL, account TEXT NOT NULL, started_at REAL, nodes TEXT NOT NULL,
        on_our_nodes INTEGER NOT NULL, cost REAL NOT NULL, PRIMARY KEY (id, since)
    );
    CREATE INDEX jobs_by_time ON jobs (since);
    """,
)
"""The schema's history: script N takes a journal from `user_version` N to N + 1. Append new scripts, and
never edit one that was released."""
FIRST_VERSION_WITH_JOBS = 2


class NewerJournal(JournalError):
    """A later release wrote the journal. This one cannot read it, and leaves it unchanged."""


def version(database: sqlite3.Connection, path: Path) -> int:
    """Return the journal's schema version. Raises NewerJournal if this release does not know it."""
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > len(MIGRATIONS):
        raise NewerJournal(
            f"{path} was written by a newer nodemanager (format {found}; this one knows up to "
            f"{len(MIGRATIONS)}) and is left untouched; upgrade again, or move the file away"
        )
    return found


def migrate(database: sqlite3.Connection, start: int) -> None:
    for number, script in enumerate(MIGRATIONS[start:], start + 1):
        database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT;")


def store(database: sqlite3.Connection, entry: Entry) -> None:
    """Write one entry. A Fact whose value is None deletes the fact."""
    if isinstance(entry, Decision):
        _store_decision(database, entry)
    elif isinstance(entry, NodeRecord):
        row = (storable(entry.name), entry.launched_at, entry.ended_at, json.dumps(entry._asdict()))
        database.execute("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?)", row)
    elif isinstance(entry, JobRecord):
        _store_job(database, entry)
    elif isinstance(entry, Sample):
        sample = (entry.series, entry.at, json.dumps(entry.value, separators=(",", ":")))
        database.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)", sample)
    elif entry.value is None:
        database.execute("DELETE FROM facts WHERE key = ?", (storable(entry.key),))
    else:
        fact = (storable(entry.key), json.dumps(entry.value))
        database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", fact)


def _store_decision(database: sqlite3.Connection, decision: Decision) -> None:
    nodes, jobs = json.dumps(decision.nodes), json.dumps(decision.jobs)
    row = (decision.at, decision.kind, storable(decision.reason), nodes, jobs, storable(decision.by))
    number = database.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
    roles = (("node", decision.nodes), ("job", decision.jobs))
    mentions = [(number, role, storable(name)) for role, names in roles for name in names]
    database.executemany("INSERT OR IGNORE INTO mentions VALUES (?, ?, ?)", mentions)


def _store_job(database: sqlite3.Connection, job: JobRecord) -> None:
    row = [storable(field) if isinstance(field, str) else field for field in job]
    row[job._fields.index("nodes")] = json.dumps(job.nodes)
    # An update keeps the rowid, by which the number of rows is bounded.
    database.execute(
        f"INSERT INTO jobs VALUES ({', '.join('?' * len(row))}) ON CONFLICT (id, since) DO UPDATE SET "
        "seen_at = excluded.seen_at, state = excluded.state, cost = max(cost, excluded.cost)",
        row,
    )


def storable(text: str) -> str:
    """Escape lone surrogates, which text from outside may hold and SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()
