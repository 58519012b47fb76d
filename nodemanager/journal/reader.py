"""Queries the journal from any thread or process, whether or not a daemon is writing to it."""

import logging
import math
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nodemanager.journal import layout
from nodemanager.journal.rows import Damage, Rows
from nodemanager.model.errors import JournalError
from nodemanager.model.records import Decision, JobRecord, Kind, NodeRecord, Sample, Series

log = logging.getLogger(__name__)


class JournalReader:
    """Read-only access to a journal. Each query opens the file anew, and may raise JournalError.

    A damaged row is left out, with one warning.
    """

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / layout.FILE_NAME
        self._reported: set[Damage] = set()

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
        clauses = f"WHERE {' AND '.join(conditions)} ORDER BY at DESC, id DESC LIMIT ?"
        with self._opened() as rows:
            return rows.decisions(clauses, [*values, -1 if limit is None else limit])[::-1]

    def nodes(self, since: float = -math.inf, until: float = math.inf) -> list[NodeRecord]:
        """Return the nodes that were alive at some time in that span, in order of launch.

        With `since` infinite, these are the nodes that are alive now.
        """
        with self._opened() as rows:
            return rows.nodes(since, until)

    def node(self, name: str) -> NodeRecord | None:
        with self._opened() as rows:
            return rows.node(name)

    def first_launch(self) -> float:
        """Return when the oldest node on record was launched, or infinity if there is none."""
        with self._opened() as rows:
            return rows.first_launch()

    def jobs(self, job_id: str) -> list[JobRecord]:
        """Return the records of a job. An array's id also matches its tasks."""
        with self._opened() as rows:
            return rows.jobs(job_id)

    def job_costs(self, since: float, until: float) -> dict[tuple[str, float], float]:
        """Return the cost in each job's record that began within that span, by the record's key."""
        with self._opened() as rows:
            return {(job_id, began): cost for job_id, began, cost in rows.job_costs(since, until)}

    def samples(self, series: Series, since: float, until: float, step: float = 1.0) -> list[Sample]:
        """Return the last sample of each `step` seconds, oldest first."""
        with self._opened() as rows:
            return rows.samples(series, since, until, step)

    def facts(self) -> dict[str, Any]:
        with self._opened() as rows:
            return rows.facts()

    @contextmanager
    def _opened(self) -> Iterator[Rows]:
        try:
            with closing(sqlite3.connect(self._address(), timeout=5, uri=True)) as database:
                rows = Rows(database, layout.version(database, self.path) >= layout.FIRST_VERSION_WITH_JOBS)
                yield rows
                self._report(rows.damage)
        except FileNotFoundError as error:
            cure = "no daemon has run with this state_dir yet"
            raise JournalError(f"there is no journal at {self.path}: {cure}") from error
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            raise JournalError(f"cannot read the journal {self.path}: {error}") from error

    def _report(self, damage: list[Damage]) -> None:
        if new := [each for each in damage if each not in self._reported]:
            self._reported.update(new)
            more = f", as are {len(new) - 1:,} more" if new[1:] else ""
            cure = "answers leave such rows out; restore the file from a backup if you need them"
            log.warning("%s: %s%s; %s", self.path, new[0], more, cure)

    def _address(self) -> str:
        """Return the URI that opens the file read-only.

        Without a write-ahead log beside it, no daemon has the file open, and SQLite must not create that log.
        This user may not be allowed to, or may be root and leave files that the daemon cannot write.
        """
        self.path.stat()
        at_rest = not Path(f"{self.path}-wal").exists()
        return f"{self.path.absolute().as_uri()}?mode=ro{'&immutable=1' if at_rest else ''}"
