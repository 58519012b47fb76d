"""Reads the journal's rows into records. A damaged row is reported and left out, and costs only itself."""

import json
import math
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from nodemanager.files.text import quoted
from nodemanager.journal import shapes
from nodemanager.journal.layout import storable
from nodemanager.model.records import Decision, JobRecord, JobState, Kind, NodeRecord, Sample, Series

T = TypeVar("T")


class Damage(NamedTuple):
    """A row that cannot be used."""

    table: str
    rowid: int
    name: object
    why: str

    def __str__(self) -> str:
        return f"row {self.rowid} of `{self.table}`, {quoted(self.name)}, is damaged ({self.why})"


class Rows:
    """Queries on one connection. `damage` collects the rows that they leave out."""

    def __init__(self, database: sqlite3.Connection, has_jobs: bool = True) -> None:
        """`has_jobs` is false for an older journal, which no daemon has migrated yet."""
        self._has_jobs = has_jobs
        database.text_factory = _text_or_bytes
        self._database = database
        self.damage: list[Damage] = []

    def nodes(self, since: float, until: float = math.inf) -> list[NodeRecord]:
        clauses = (
            "WHERE (ended_at IS NULL OR ended_at >= ?) "
            "AND (launched_at < ? OR typeof(launched_at) != 'real') ORDER BY launched_at, name"
        )
        return self._select("nodes", "*", clauses, (since, until), _node)

    def node(self, name: str) -> NodeRecord | None:
        return next(iter(self._select("nodes", "*", "WHERE name = ?", (storable(name),), _node)), None)

    def first_launch(self) -> float:
        query = "SELECT min(launched_at) FROM nodes WHERE typeof(launched_at) = 'real' AND launched_at >= 0"
        (first,) = self._database.execute(query).fetchone()
        return math.inf if first is None else float(first)

    def jobs(self, job_id: str) -> list[JobRecord]:
        if not self._has_jobs:
            return []
        name = storable(job_id)
        clauses = "WHERE id = ? OR id BETWEEN ? AND ?"
        return self._select("jobs", "*", clauses, (name, f"{name}_0", f"{name}_:"), _job)

    def job_costs(self, since: float, until: float) -> list[tuple[str, float, float]]:
        if not self._has_jobs:
            return []
        clauses = "WHERE since >= ? AND since < ? AND cost != 0"
        return self._select("jobs", "id, since, cost", clauses, (since, until), _job_cost)

    def facts(self) -> dict[str, Any]:
        return dict(self._select("facts", "key, value", "", (), _fact))

    def decisions(self, clauses: str, values: Sequence[object]) -> list[Decision]:
        return self._select("decisions", "at, kind, reason, nodes, jobs, by", clauses, values, _decision)

    def samples(self, series: Series, since: float, until: float, step: float) -> list[Sample]:
        clauses = "WHERE series = ? AND at >= ? AND at < ? GROUP BY CAST(at / ? AS INTEGER) ORDER BY 2"
        return self._select(
            "samples", "max(at), series, value", clauses, (series, since, until, step), _sample
        )

    def _select(
        self, table: str, columns: str, clauses: str, values: Sequence[object], decode: Callable[..., T]
    ) -> list[T]:
        records = []
        for rowid, *row in self._database.execute(f"SELECT rowid, {columns} FROM {table} {clauses}", values):
            try:
                records.append(decode(*row))
            except (ValueError, TypeError, RecursionError) as error:
                self.damage.append(Damage(table, rowid, row[0], str(error)))
        return records


def _text_or_bytes(stored: bytes) -> str | bytes:
    """Leave text that is not UTF-8 as bytes, which fail the checks of that row and not the whole query."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _node(name: str, launched_at: float, ended_at: float | None, text: str) -> NodeRecord:
    fields = json.loads(text)
    shapes.check_node(fields)
    fields["earlier_prices"] = tuple(map(tuple, fields.get("earlier_prices", ())))
    record = NodeRecord(**fields)
    if (name, launched_at, ended_at) != (storable(record.name), record.launched_at, record.ended_at):
        raise ValueError("its record and its columns disagree")
    return record


def _job(*columns: Any) -> JobRecord:
    job = JobRecord(*columns)
    job = job._replace(nodes=json.loads(columns[job._fields.index("nodes")]))
    shapes.check_job(tuple(job))
    return job._replace(
        state=JobState(job.state), nodes=tuple(job.nodes), on_our_nodes=bool(job.on_our_nodes)
    )


def _job_cost(job_id: str, since: float, cost: float) -> tuple[str, float, float]:
    shapes.check_job_cost((job_id, since, cost))
    return job_id, since, cost


def _fact(key: str, text: str) -> tuple[str, Any]:
    value = json.loads(text)
    shapes.check_fact(key, value)
    return key, value


def _decision(at: float, kind: str, reason: str, nodes: str, jobs: str, by: str) -> Decision:
    names, ids = json.loads(nodes), json.loads(jobs)
    shapes.check_decision((at, kind, reason, names, ids, by))
    return Decision(at, Kind(kind), reason, tuple(names), tuple(ids), by)


def _sample(at: float, series: str, text: str) -> Sample:
    sample = Sample(Series(series), at, json.loads(text))
    shapes.check_time(at)
    shapes.SAMPLES[sample.series](sample.value)
    return sample
