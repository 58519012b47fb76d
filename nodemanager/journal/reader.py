"""Queries the journal from any thread or process, whether or not a daemon is writing to it."""

import json
import math
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nodemanager.journal import layout
from nodemanager.model.errors import JournalError
from nodemanager.model.records import Decision, Kind, NodeRecord, Sample, Series


class JournalReader:
    """Read-only access to a journal. Each query opens the file anew, and may raise JournalError."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / layout.FILE_NAME

    def decisions(
        self,
        *,
        node: str | None = None,
        job: str | None = None,
        kinds: Collection[Kind] = (),
        since: float = -math.inf,
        until: float = math.inf,
        limit: int | None = None,
    ) -> list[Decision]:
        """Return the last `limit` decisions that meet every condition, oldest first.

        A job array's id also matches its tasks.
        """
        conditions = ["at >= ?", "at < ?"]
        values: list[object] = [since, until]
        for role, name in (("node", node), ("job", job)):
            if name is not None:
                mentions = "SELECT decision FROM mentions WHERE role = ? AND name"
                conditions.append(f"id IN ({mentions} = ? UNION {mentions} BETWEEN ? AND ?)")
                name = layout.storable(name)
                values += [role, name, role, f"{name}_0", f"{name}_:"]
        if kinds:
            conditions.append(f"kind IN ({', '.join('?' * len(kinds))})")
            values += kinds
        query = (
            f"SELECT at, kind, reason, nodes, jobs, by FROM decisions WHERE {' AND '.join(conditions)} "
            "ORDER BY at DESC, id DESC LIMIT ?"
        )
        with self._opened() as database:
            rows = database.execute(query, [*values, -1 if limit is None else limit]).fetchall()
            return [
                Decision(at, Kind(kind), reason, tuple(json.loads(nodes)), tuple(json.loads(jobs)), by)
                for at, kind, reason, nodes, jobs, by in reversed(rows)
            ]

    def nodes(self, since: float = -math.inf, until: float = math.inf) -> list[NodeRecord]:
        """Return the nodes that were alive at some time in that span, in order of launch.

        With `since` infinite, these are the nodes that are alive now.
        """
        with self._opened() as database:
            return layout.load_nodes(database, since, until)

    def node(self, name: str) -> NodeRecord | None:
        with self._opened() as database:
            rows = database.execute("SELECT record FROM nodes WHERE name = ?", (layout.storable(name),))
            return next(iter(layout.node_records(rows)), None)

    def samples(self, series: Series, since: float, until: float, step: float = 1.0) -> list[Sample]:
        """Return the last sample of each `step` seconds, oldest first."""
        query = (
            "SELECT max(at), value FROM samples WHERE series = ? AND at >= ? AND at < ? "
            "GROUP BY CAST(at / ? AS INTEGER) ORDER BY 1"
        )
        with self._opened() as database:
            rows = database.execute(query, (series, since, until, step))
            return [Sample(series, at, json.loads(value)) for at, value in rows]

    def facts(self) -> dict[str, Any]:
        with self._opened() as database:
            return layout.load_facts(database)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._address(), timeout=5, uri=True)) as database:
                layout.version(database, self.path)
                yield database
        except FileNotFoundError as error:
            cure = "no daemon has run with this state_dir yet"
            raise JournalError(f"there is no journal at {self.path}: {cure}") from error
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            raise JournalError(f"cannot read the journal {self.path}: {error}") from error

    def _address(self) -> str:
        """Return the URI that opens the file read-only.

        Without a write-ahead log beside it, no daemon has the file open, and SQLite must not create that log.
        This user may not be allowed to, or may be root and leave files that the daemon cannot write.
        """
        self.path.stat()
        at_rest = not Path(f"{self.path}-wal").exists()
        return f"{self.path.absolute().as_uri()}?mode=ro{'&immutable=1' if at_rest else ''}"
