"""A journal that lasts as long as its process, for dry runs, simulations and tests."""

import json
from collections.abc import Sequence
from typing import Any

from nodemanager.model.records import Decision, Entry, JobRecord, NodeRecord, RecoveredState, Sample


class MemoryJournal:
    """The Journal port, kept in plain lists and dicts that callers may inspect."""

    def __init__(self) -> None:
        self.decisions: list[Decision] = []
        self.nodes: dict[str, NodeRecord] = {}
        self.jobs: dict[tuple[str, float], JobRecord] = {}
        self.facts: dict[str, Any] = {}
        self.samples: dict[tuple[str, float], Any] = {}

    def recall(self) -> RecoveredState:
        return RecoveredState(list(self.nodes.values()), dict(self.facts))

    def write(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Decision):
                self.decisions.append(entry)
            elif isinstance(entry, NodeRecord):
                self.nodes[entry.name] = entry
            elif isinstance(entry, JobRecord):
                self.jobs[entry.key] = entry
            elif isinstance(entry, Sample):
                self.samples[entry.series, entry.at] = entry.value
            elif entry.value is None:
                self.facts.pop(entry.key, None)
            else:
                # As on disk: tuples come back as lists, and later changes to the value are not seen.
                self.facts[entry.key] = json.loads(json.dumps(entry.value))
