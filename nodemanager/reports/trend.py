"""The data for the status page's charts: the fleet, the queue and the spend over time."""

from nodemanager.journal import JournalReader
from nodemanager.model.records import Sample, Series
from nodemanager.reports import Report

_COLUMNS = ("busy", "booting", "idle", "other", "waiting", "price_per_hour", "spent")
_MAX_POINTS = 400
_GAP_S = 120.0
"""The extra time between two samples from which the daemon is taken to have been down."""


def fleet_sample(status: Report) -> Sample:
    """Return the sample to store for a status. Its values are in the order of `_COLUMNS`."""
    busy, idle = (status["states"].get(state, 0) for state in ("busy", "idle"))
    booting = sum(status["states"].get(state, 0) for state in ("requested", "booting"))
    nodes = [busy, booting, idle, status["node_count"] - busy - booting - idle]
    money = [status["price_per_hour"], status["budget"]["spent"]]
    return Sample(Series.FLEET, status["at"], [*nodes, sum(status["waiting"].values()), *money])


def trend(journal: JournalReader, since: float, now: float) -> Report:
    """Return a list of times and a list for each column. A row of None marks a time with no samples."""
    step_s = max((now - since) / _MAX_POINTS, 1)
    rows: list[list[float | None]] = []
    last_at = now
    for sample in journal.samples(Series.FLEET, since, now + 1, step_s):
        if sample.at - last_at > 2 * step_s + _GAP_S:
            rows.append([last_at + step_s, *[None] * len(_COLUMNS)])
        rows.append([sample.at, *sample.value])
        last_at = sample.at
    return {name: [row[index] for row in rows] for index, name in enumerate(("times", *_COLUMNS))}
