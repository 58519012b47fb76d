"""Any one value in a real journal is damaged in turn. Nothing fails, and only that row is lost."""

import json
import math
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nodemanager.api import offline
from nodemanager.cli.status import _print_status
from nodemanager.core.handover import LEASE_NAME
from nodemanager.journal import JournalReader, SqliteJournal, shapes
from nodemanager.model.errors import JournalError
from nodemanager.model.records import Decision, Fact, Kind, NodeRecord
from nodemanager.policy.limits.inherited import INHERITED_SPEND
from nodemanager.reports.explanation import fields
from nodemanager.reports.listing import Selection
from nodemanager.reports.offline_status import stored_status
from nodemanager.reports.trend import trend
from nodemanager.simulator.world import World
from tests.operator.rig import Site
from tests.support.worlds import make_settings

WRONG = (None, "x", -1, 1e300, math.nan, [], {}, [[1]])
JSON_COLUMNS = ("record", "value", "nodes", "jobs")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The state directory of a daemon that has run jobs and been given commands, and the time."""
    site = Site(tmp_path_factory.mktemp("site"))
    with site.cleanup:
        site.run(runtime=100, name="1")
        site.world.run_for(1000)
        node = site.run(runtime=5000, name="2")
        site.ask("pause", until="2h", reason="audit")
        site.world.submit(100, cpus=2)
        site.world.run_for(60)
        commands = {node: {"hold": math.inf, "retire": ["ops retired it", None]}}
        site.world.journal.write([Fact("orders", commands), Fact("rollout", 1)])
        site.world.journal.write([Fact(LEASE_NAME, "head"), Fact(INHERITED_SPEND, [0.0, 5.0, 100.0])])
    return site.state_dir, site.world.loop.unix_time()


def variants(value):
    """Yield the value with each of its parts replaced or removed in turn."""
    yield from WRONG
    if isinstance(value, dict):
        for key in value:
            yield {other: part for other, part in value.items() if other != key}
            yield from (value | {key: part} for part in variants(value[key]))
    elif isinstance(value, list) and value:
        yield value[:-1]
        for index in range(len(value)):
            yield from ([*value[:index], part, *value[index + 1 :]] for part in variants(value[index]))


def damaged_copies(original, folder, table, rows):
    """Yield a description, each time that the folder holds a journal with one more kind of damage."""
    with closing(sqlite3.connect(original / "journal.sqlite")) as database:
        database.row_factory = sqlite3.Row
        found = database.execute(f"SELECT rowid AS number, * FROM {table} {rows}").fetchall()
    assert found
    for row in map(dict, found):
        for column in sorted(row.keys() - {"number", "id"}):
            values = ["x", b"\xff", -1, 1e300, "[" * 100_000]
            if column in JSON_COLUMNS:
                values += map(json.dumps, variants(json.loads(row[column])))
            for value in values:
                shutil.rmtree(folder, ignore_errors=True)
                shutil.copytree(original, folder)
                with closing(sqlite3.connect(folder / "journal.sqlite")) as database, database:
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(
                        f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (value, row["number"])
                    )
                yield f"{table}.{column} = {str(value)[:2000]}"


def read_everything(folder, now):
    reader = JournalReader(folder)
    json.dumps(trend(reader, now - 3600, now), allow_nan=False)
    try:
        _print_status(stored_status(reader, Selection(), now))
    except JournalError as error:
        assert "holds no status yet" in str(error)
    else:
        offline.answer(folder, "history", {})
        offline.answer(folder, "cost", {"since": "2020-01", "until": "2030-01"})


def read_jobs(folder):
    report = offline.answer(folder, "cost", {"by": "job", "since": "2020-01", "until": "2030-01"})
    json.dumps(report, allow_nan=False)
    for job in ("1", "2"):
        fields(offline.answer(folder, "explain", {"subject": job}))


def run_a_daemon(folder, now):
    world = World(make_settings())
    world.run_for(now - world.loop.unix_time())
    with closing(SqliteJournal(folder, 1e9, world.loop.unix_time)) as world.journal:
        world.start()
        world.submit(100, cpus=2)
        world.run_for(5)
        world.service.view()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "rows", "is_read_at_start"),
    [
        ("facts", "WHERE key NOT LIKE 'last %'", True),
        ("facts", "WHERE key LIKE 'last %'", False),
        ("nodes", "", True),
        ("decisions", "WHERE kind = 'launch' LIMIT 1", False),
        ("jobs", "GROUP BY state", False),
        ("samples", "GROUP BY series", False),
    ],
)
def test_no_damaged_value_ends_in_a_traceback(original, tmp_path, table, rows, is_read_at_start):
    source, now = original
    for damage in damaged_copies(source, tmp_path / "state", table, rows):
        try:
            read_everything(tmp_path / "state", now)
            if table == "jobs":
                read_jobs(tmp_path / "state")
            if is_read_at_start:
                run_a_daemon(tmp_path / "state", now)
        except Exception as error:
            # A cluster's name that has turned into another name cannot be told from a renaming.
            if "are still alive under the old setting" not in str(error):
                raise AssertionError(damage) from error


def test_every_kind_of_fact_that_the_daemon_stores_has_a_shape(original, caplog):
    facts = JournalReader(original[0]).facts()
    assert {key.partition("/")[0] for key in facts} <= shapes.FACTS.keys()
    assert not caplog.text


@pytest.mark.parametrize("damaged", [b'"cl"ud"', b'"cl\xffud"', b'"clout"'])
def test_a_damaged_row_is_named_and_copied_and_the_rest_stays(tmp_path, caplog, damaged):
    good, bad = (NodeRecord(name, "aws", "cpu", "small", 0.1, 1e9) for name in ("good", "worn"))
    decision = Decision(1e9, Kind.LAUNCH, "job 7 needs it")
    with closing(SqliteJournal(tmp_path, 1e10)) as journal:
        journal.write([good, bad, Fact("rollout", 1), decision])
    path, reader = journal.path, JournalReader(tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"worn", "cloud"', b'"worn", ' + damaged))

    assert reader.nodes() == reader.nodes() == [good]
    assert caplog.text.count(f"{path}: row 2 of `nodes`, 'worn', is damaged") == 1

    for _ in range(2):
        with closing(SqliteJournal(tmp_path, 1e10)) as journal:
            recovered = journal.recall()
    assert (recovered.nodes, recovered.facts, reader.decisions()) == ([good], {"rollout": 1}, [decision])
    [copy] = re.findall(r"is kept as (\S+)\.", caplog.text)
    assert damaged in Path(copy).read_bytes()
