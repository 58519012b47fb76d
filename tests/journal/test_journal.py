import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

from nodemanager.journal import JournalReader, MemoryJournal, NewerJournal, SqliteJournal, layout, sqlite
from nodemanager.model.errors import JournalError
from nodemanager.model.records import Decision, Fact, JobRecord, JobState, Kind, NodeRecord

DAY = 86400
NOW = 1000.0 * DAY
NODE = NodeRecord("c-a-0", "aws", "cpu", "small", 0.1, NOW, token="a", spot=True)
LAUNCH = Decision(NOW, Kind.LAUNCH, "job 7 needs it", ("c-a-0", "c-a-1"), ("7",))
DRAIN = Decision(NOW + 9, Kind.DRAIN, "idle'; DROP TABLE decisions; --", ("c-a-1",), by="ann")


@pytest.fixture
def journal(tmp_path):
    with closing(SqliteJournal(tmp_path, 100 * DAY, wall=lambda: NOW)) as journal:
        yield journal


@pytest.fixture
def reader(tmp_path):
    return JournalReader(tmp_path)


def run_script(tmp_path, body, **options):
    prelude = (
        "import sys, time, pathlib\n"
        "from nodemanager.journal import *\n"
        "from nodemanager.model.errors import *\n"
        "from nodemanager.model.records import *\n"
        "journal = SqliteJournal(pathlib.Path(sys.argv[1]), 1e9)\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + body, tmp_path], **options)


@pytest.mark.parametrize("in_memory", [False, True])
def test_records_and_facts_replace_those_of_the_same_name(journal, in_memory):
    journal = MemoryJournal() if in_memory else journal
    journal.write([NODE, Fact("kept", 1), Fact("dropped", 2), LAUNCH])
    journal.write([NODE._replace(vm_id="i-1"), Fact("kept", {"a": (1, 2)}), Fact("dropped", None)])
    memory = journal.recall()
    assert list(memory.nodes) == [NODE._replace(vm_id="i-1")]
    assert memory.facts == {"kept": {"a": [1, 2]}}


def test_a_write_stores_all_or_none(journal, reader):
    with pytest.raises(JournalError):
        journal.write([LAUNCH, NODE._replace(launched_at=None)])
    assert reader.decisions() == []


def test_decisions_are_found_by_node_job_kind_and_time(journal, reader):
    journal.write([LAUNCH, DRAIN, NODE])
    assert reader.decisions() == reader.decisions(node="c-a-1") == [LAUNCH, DRAIN]
    assert reader.decisions(node="c-a-0") == reader.decisions(job="7") == [LAUNCH]
    assert reader.decisions(until=NOW + 9) == reader.decisions(kinds=[Kind.LAUNCH, Kind.OPEN]) == [LAUNCH]
    assert reader.decisions(since=NOW + 9) == reader.decisions(limit=1) == [DRAIN]
    assert reader.decisions(node="7") == reader.decisions(node="c-a-%") == []
    assert (reader.node("c-a-0"), reader.node("other")) == (NODE, None)


def test_text_that_is_not_unicode_is_stored(journal, reader):
    journal.write([Decision(NOW, Kind.WAIT, "name \udcff", jobs=("\udcff",))])
    assert [decision.reason for decision in reader.decisions(job="\udcff")] == ["name \\udcff"]


def test_old_history_goes_but_a_live_node_never(journal, reader):
    def node(name, age):
        return NODE._replace(name=name, launched_at=0, ended_at=age and NOW - age * DAY)

    old = Decision(NOW - 101 * DAY, Kind.GONE, "old", ("ancient",))
    journal.write(
        [old, LAUNCH, node("ancient", 101), node("past", 33), node("recent", 31), node("live", None)]
    )
    with closing(SqliteJournal(journal.path.parent, 100 * DAY, wall=lambda: NOW)) as restarted:
        assert [each.name for each in restarted.recall().nodes] == ["live", "recent"]
        restarted.write([])
    assert reader.decisions() == [LAUNCH]
    assert [each.name for each in reader.nodes()] == ["live", "past", "recent"]
    assert [each.name for each in reader.nodes(math.inf)] == ["live"]
    with closing(sqlite3.connect(journal.path)) as database:
        assert not database.execute("SELECT * FROM mentions WHERE name = 'ancient'").fetchall()


def test_the_number_of_decisions_is_bounded_too(journal, reader, monkeypatch):
    monkeypatch.setattr(sqlite, "MAX_DECISIONS", 3)
    monkeypatch.setattr(sqlite, "_PRUNE_EVERY_S", 0)
    journal.write([LAUNCH] * 10 + [DRAIN])
    journal.write([])
    assert reader.decisions() == [LAUNCH, LAUNCH, DRAIN]


@pytest.mark.parametrize(
    ("keep_days", "most", "kept_ages"), [(100, 9, [99, 31, 1]), (1, 9, [31, 1]), (100, 1, [1])]
)
def test_jobs_go_by_age_and_by_number_but_not_by_age_within_a_month(
    journal, reader, monkeypatch, keep_days, most, kept_ages
):
    monkeypatch.setattr(sqlite, "MAX_JOB_RECORDS", most)
    ages = (101, 99, 31, 1)
    journal.write([JobRecord(str(age), NOW - age * DAY, NOW, JobState.LEFT, "ada") for age in ages])
    with closing(SqliteJournal(journal.path.parent, keep_days * DAY, wall=lambda: NOW)) as restarted:
        restarted.write([])
    assert [age for age in ages if reader.jobs(str(age))] == kept_ages


def test_an_older_journal_is_migrated_with_its_contents(journal, monkeypatch):
    journal.write([NODE])
    journal.close()
    monkeypatch.setattr(layout, "MIGRATIONS", (*layout.MIGRATIONS, "INSERT INTO facts VALUES ('new', '1')"))
    for _ in range(2):
        memory = journal.recall()
        assert (memory.nodes, memory.facts) == ([NODE], {"new": 1})
        journal.close()


def test_a_newer_journal_is_refused_and_left_alone(journal, reader):
    with closing(sqlite3.connect(journal.path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = journal.path.read_bytes()
    for use in (journal.recall, lambda: journal.write([NODE]), reader.facts):
        with pytest.raises(NewerJournal, match="newer nodemanager"):
            use()
    assert [path.read_bytes() for path in journal.path.parent.iterdir()] == [before]


DAMAGE = {
    "not sqlite": lambda content: b"garbage" * 1000,
    "cut short": lambda content: content[:5000],
    "pages overwritten": lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_reported_kept_and_replaced(journal, reader, caplog, damage):
    journal.write([NODE, LAUNCH])
    journal.close()
    journal.path.write_bytes(damaged := DAMAGE[damage](journal.path.read_bytes()))
    with pytest.raises(JournalError, match="cannot read"):
        reader.nodes()
    with closing(SqliteJournal(journal.path.parent, DAY, wall=lambda: NOW)) as restarted:
        assert restarted.recall().nodes == []
        restarted.write([DRAIN])
    [kept] = journal.path.parent.glob("*.damaged-*-1")
    assert kept.read_bytes() == damaged
    assert str(kept) in caplog.text
    assert reader.decisions() == [DRAIN]


def test_a_journal_removed_under_the_daemon_gets_its_live_nodes_and_facts_back(journal, reader, caplog):
    journal.write([NODE, NODE._replace(name="ended", ended_at=NOW), Fact("a", 1), LAUNCH])
    journal.path.unlink()
    journal.write([DRAIN])
    assert (reader.nodes(), reader.facts(), reader.decisions()) == ([NODE], {"a": 1}, [DRAIN])
    assert "was removed" in caplog.text


def test_a_failed_attempt_to_refill_a_new_journal_is_retried(journal, reader, monkeypatch):
    journal.write([NODE, Fact("a", 1)])
    journal.path.unlink()
    with monkeypatch.context() as patch, pytest.raises(JournalError, match="disk is full"):
        patch.setattr(layout, "store", Mock(side_effect=OSError("the disk is full")))
        journal.write([DRAIN])
    journal.write([DRAIN])
    assert (reader.nodes(), reader.facts(), reader.decisions()) == ([NODE], {"a": 1}, [DRAIN])


def test_a_full_disk_is_an_error_until_there_is_space_again(tmp_path, reader):
    body = """
import resource
journal.write([Fact("before", 1)])
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))
try:
    journal.write([Fact("large", "x" * 500_000)])
except JournalError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
journal.write([Fact("after", 1)])
"""
    assert "free space" in run_script(tmp_path, body, stdout=subprocess.PIPE, text=True).communicate()[0]
    assert reader.facts() == {"before": 1, "after": 1}
    assert not list(tmp_path.glob("*.damaged-*"))


def test_another_process_reads_during_writes_and_after_a_kill(tmp_path, reader):
    body = """
for n in range(10**9):
    journal.write([Fact("a", n), Decision(time.time(), Kind.LEARN, "x"), Fact("b", n)])
    print(n, flush=True)
"""
    with run_script(tmp_path, body, stdout=subprocess.PIPE) as writer:
        try:
            for _ in range(50):
                confirmed = int(writer.stdout.readline())
                facts = reader.facts()
                assert facts["a"] == facts["b"] >= confirmed
        finally:
            writer.kill()
    assert len(reader.decisions()) - 1 == reader.facts()["b"] >= confirmed


def test_reading_creates_no_file(journal, reader, tmp_path):
    with pytest.raises(JournalError, match="there is no journal"):
        reader.decisions()
    journal.write([LAUNCH])
    journal.close()
    assert reader.decisions() == [LAUNCH]
    assert list(tmp_path.iterdir()) == [journal.path]
