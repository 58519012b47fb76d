"""State that outlasts a run (decisions, node lifetimes, learned figures), and the lock on its directory."""

from nodemanager.journal.layout import NewerJournal
from nodemanager.journal.lock_file import Lock, lock
from nodemanager.journal.memory import MemoryJournal
from nodemanager.journal.reader import JournalReader
from nodemanager.journal.sqlite import SqliteJournal

__all__ = ["JournalReader", "Lock", "MemoryJournal", "NewerJournal", "SqliteJournal", "lock"]
