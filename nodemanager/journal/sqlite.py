"""The daemon's journal: one SQLite file in the state directory. The daemon survives the file's loss."""

import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

from nodemanager.journal import layout
from nodemanager.journal.rows import Damage, Rows
from nodemanager.model.errors import JournalError
from nodemanager.model.records import Entry, Fact, NodeRecord, RecoveredState

RECALL_S = 32 * 86400
"""How far back `recall` returns ended nodes: a little over the budget's longest month."""
MAX_DECISIONS = 2_000_000
MAX_JOB_RECORDS = 5_000_000

_PRUNE_EVERY_S = 3600
_PRUNE_BATCH = 5000
_SIDE_FILES = ("-wal", "-shm")

log = logging.getLogger(__name__)
T = TypeVar("T")


class SqliteJournal:
    """The Journal port on SQLite.

    The file is opened on first use and again after any failure, so the journal recovers when the disk does. A
    damaged file is renamed and a new one is begun. A damaged value costs only its own row. If the file is
    lost while the daemon runs, the live nodes and the facts are written again into the new one.
    """

    def __init__(self, state_dir: Path, keep_seconds: float, wall: Callable[[], float] = time.time) -> None:
        self.path = state_dir / layout.FILE_NAME
        self._keep_s, self._unix_time = keep_seconds, wall
        self._database: sqlite3.Connection | None = None
        self._inode = 0
        self._needs_refill = False
        self._prune_mono = 0.0
        self._current: dict[tuple[type, str], Entry] = {}
        """The live nodes and the facts, kept in order to refill a new file."""

    def recall(self) -> RecoveredState:
        """Return the recent nodes and the facts. Raises NewerJournal if a later release wrote the file."""
        recovered = self._attempt("read", self._recall)
        self._remember([*recovered.nodes, *(Fact(key, value) for key, value in recovered.facts.items())])
        return recovered

    def write(self, entries: Sequence[Entry]) -> None:
        self._attempt("write", lambda database: self._write(database, entries))
        self._remember(entries)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _recall(self, database: sqlite3.Connection) -> RecoveredState:
        rows = Rows(database)
        recovered = RecoveredState(rows.nodes(self._unix_time() - RECALL_S), rows.facts())
        if rows.damage:
            self._remove(database, rows.damage)
        return recovered

    def _remove(self, database: sqlite3.Connection, damage: list[Damage]) -> None:
        """Copy the file, and then delete its damaged rows. If there is no room for a copy, they stay."""
        target = self._name_for_damaged()
        try:
            with closing(sqlite3.connect(target)) as copy:
                database.backup(copy)
        except sqlite3.Error as error:
            target.unlink(missing_ok=True)
            kept = f"no copy of the file could be made ({error})"
        else:
            kept = f"the file as it was is kept as {target}"
            with suppress(sqlite3.Error), database:
                for each in damage:
                    database.execute(f"DELETE FROM {each.table} WHERE rowid = ?", (each.rowid,))
        more = f", as are {len(damage) - 1:,} more" if damage[1:] else ""
        cure = "VMs are adopted from their tags; repeat any `pause` or `retire` that `status` no longer shows"
        log.error("%s: %s%s; the rest is in use, and %s. %s", self.path, damage[0], more, kept, cure)

    def _write(self, database: sqlite3.Connection, entries: Sequence[Entry]) -> None:
        # Prune first, in a transaction of its own, because on a full disk that is what frees space.
        if time.monotonic() >= self._prune_mono:
            self._prune(database)
        with database:
            for entry in entries:
                layout.store(database, entry)

    def _prune(self, database: sqlite3.Connection) -> None:
        """Delete one batch of old rows. Small batches keep a launch from waiting long for its own record."""
        now = self._unix_time()
        last = database.execute("SELECT coalesce(max(id), 0) FROM decisions").fetchone()[0]
        last_job = database.execute("SELECT coalesce(max(rowid), 0) FROM jobs").fetchone()[0]
        removed = 0
        with database:
            for table, condition, bound in (
                ("decisions", "at < ?", now - self._keep_s),
                ("decisions", "id <= ?", last - MAX_DECISIONS),
                ("nodes", "ended_at < ?", now - max(self._keep_s, RECALL_S)),
                ("jobs", "since < ?", now - max(self._keep_s, RECALL_S)),
                ("jobs", "rowid <= ?", last_job - MAX_JOB_RECORDS),
                ("samples", "series = 'work' AND at < ?", now - max(self._keep_s, RECALL_S)),
                ("samples", "series = 'fleet' AND at < ?", now - RECALL_S),
            ):
                batch = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {_PRUNE_BATCH}"
                removed += database.execute(
                    f"DELETE FROM {table} WHERE rowid IN ({batch})", (bound,)
                ).rowcount
        if removed < _PRUNE_BATCH:
            self._prune_mono = time.monotonic() + _PRUNE_EVERY_S

    def _remember(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Fact):
                self._current[Fact, entry.key] = entry
                if entry.value is None:
                    del self._current[Fact, entry.key]
            elif isinstance(entry, NodeRecord):
                self._current[NodeRecord, entry.name] = entry
                if entry.ended_at is not None:
                    del self._current[NodeRecord, entry.name]

    def _attempt(self, verb: str, action: Callable[[sqlite3.Connection], T]) -> T:
        """Run an action on the database.

        If the file proves damaged, set it aside and run the action again.
        """
        try:
            try:
                return action(self._connection())
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
                self._set_aside(error)
                return action(self._connection())
        except (sqlite3.Error, OSError) as error:
            self.close()
            cure = "check the free space and the permissions of state_dir"
            raise JournalError(f"cannot {verb} the journal {self.path}: {error}; {cure}") from error

    def _connection(self) -> sqlite3.Connection:
        if self._database is not None and not (self.path.exists() and self.path.stat().st_ino == self._inode):
            log.warning("the journal %s was removed or replaced; earlier history is lost", self.path)
            self.close()
        if self._database is None:
            self._database = self._open()
        return self._database

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, timeout=5, check_same_thread=False)
        try:
            found = layout.version(database, self.path)
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                database.execute(f"PRAGMA {pragma}")
            if not found:
                log.info("starting a new journal at %s", self.path)
                self._needs_refill = True
            layout.migrate(database, found)
            if self._needs_refill:
                with database:
                    for entry in self._current.values():
                        layout.store(database, entry)
                self._needs_refill = False
            self._inode = self.path.stat().st_ino
        except BaseException:
            database.close()
            raise
        return database

    def _name_for_damaged(self) -> Path:
        stem = f"{self.path}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(self._unix_time()))}"
        return next(path for number in count(1) if not (path := Path(f"{stem}-{number}")).exists())

    def _set_aside(self, cause: Exception) -> None:
        self.close()
        target = self._name_for_damaged()
        for suffix in (*_SIDE_FILES, ""):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{target}{suffix}")
        log.error("the journal is damaged (%s); it is kept as %s, and its history is lost", cause, target)


def _is_damage(error: Exception) -> bool:
    """Return whether the error means a damaged file.

    Our statements are fixed, so SQLITE_ERROR means that the tables are not ours.
    """
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
