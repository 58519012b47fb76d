"""The month's spend that an earlier holder of the lease reported, as a term to add to this daemon's own."""

from collections.abc import Callable

from nodemanager.model.records import NodeRecord, RecoveredState

INHERITED_SPEND = "inherited spend"
"""The key of the journal's fact: the month's start, the amount, and the time up to which that was spent."""


class InheritedSpend:
    """The reported amount, less what this daemon's own records count for the same time.

    The term is negative if those count too much, as for a VM that the other daemon ended long ago.
    """

    def __init__(self, recovered: RecoveredState | None = None) -> None:
        recovered = recovered or RecoveredState()
        stored: list[float] = recovered.facts.get(INHERITED_SPEND) or [0.0, 0.0, 0.0]
        self._month_start, self._rest, self._until = stored
        self._open: dict[str, NodeRecord] = {}
        """The records of that time which may yet change: a launch can turn out to have started nothing."""
        for record in recovered.nodes:
            if record.ended_at is None:
                self.note_adopted(record, None)
            else:
                self._rest -= self._cost(record)

    def note_adopted(self, record: NodeRecord, ended: NodeRecord | None) -> None:
        """Note a VM that is billed from its launch. `ended` is any closed record that this replaces."""
        if record.launched_at < self._until:
            if ended and record.name not in self._open:
                self._rest += self._cost(ended)
            self._open[record.name] = record

    def amount(self, month_start: float, latest: Callable[[NodeRecord], NodeRecord]) -> float:
        """Return the term for a month. `latest` gives a record's present value."""
        if month_start != self._month_start:
            return 0.0
        return self._rest - sum(self._cost(latest(record)) for record in self._open.values())

    def _cost(self, record: NodeRecord) -> float:
        return record.cost_between(self._month_start, self._until)
