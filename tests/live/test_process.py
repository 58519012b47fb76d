"""The daemon as a process: signals, its lock, its journal, dry runs, logs and supervision."""

import json
import shutil
import signal
import socket
import sys

import pytest

from tests.support.stand_in import HANG

pytestmark = pytest.mark.slurm


def test_sigterm_leaves_nodes_as_they_are_and_the_next_start_adopts_them(make_live):
    live = make_live(log={"format": "json"}).start()
    job = live.submit()
    node = live.wait_running(job)

    second = live.cli("run")
    assert second.status == 1
    assert str(live.daemon.pid) in second.err

    nodes, templates = live.lab.nodes(), live.templates()
    assert live.stop() == 0
    assert (live.lab.nodes(), live.templates()) == (nodes, templates)

    live.start()
    live.complete(job)
    live.wait_empty()
    live.wait_log('"gone"')
    assert [vm.name for vm in live.cloud.launched] == [node]

    records = [json.loads(line) for line in live.log.splitlines()]
    story = [record for record in records if node in record.get("nodes", ()) and record["kind"] != "learn"]
    assert [record["kind"] for record in story] == ["launch", "open", "drain", "terminate", "gone"]
    assert story[0]["jobs"] == [job]
    assert all(record["reason"] for record in story)


def test_a_daemon_whose_state_dir_is_deleted_exits_and_leaves_the_next_one_alone(live):
    first = live.start().daemon
    job = live.submit()
    node = live.wait_running(job)
    first.send_signal(signal.SIGSTOP)
    shutil.rmtree(live.state_dir)
    live.start()
    first.send_signal(signal.SIGCONT)

    assert first.wait(30) == 1
    assert len(live.lines("lost the lock on state_dir")) == 1
    assert not live.lines("Traceback")
    live.wait_decision("adopt", node)
    assert live.cli("status", "--json").json["live"]
    live.complete(job)
    live.wait_empty()
    assert len(live.cloud.launched) == 1


def test_a_corrupt_journal_costs_no_job_and_leaks_no_vm(live):
    live.start()
    job = live.submit()
    node = live.wait_running(job)
    live.kill()
    for path in live.state_dir.glob("journal.sqlite*"):
        path.write_bytes(b"not a database\n" * 500)

    live.start()
    live.wait_decision("adopt", node)
    assert live.lines("(WARNING|ERROR).*journal")
    live.complete(job)
    live.wait_empty()
    assert len(live.cloud.launched) == 1


def test_a_dry_run_says_what_it_would_do_and_changes_and_writes_nothing(make_live):
    live = make_live(policy={"idle_grace": 600})
    live.start("--dry-run").wait_polls(2)
    assert live.stop() == 0
    assert not live.templates()
    assert not live.state_dir.exists()

    live.start()
    live.complete(live.submit())
    live.stop()
    live.configure(policy={"idle_grace": 1})
    waiting = live.submit("-c8")

    def everything():
        files = {path.name: path.read_bytes() for path in live.state_dir.iterdir()}
        nodes = live.lab.nodes(), live.lab.nodes("Reason"), live.templates()
        return files, nodes, len(live.cloud.calls("launch")), len(live.cloud.calls("terminate"))

    before = everything()
    live.start("--dry-run")
    live.wait_log(f"would launch.*large.*job {waiting}")
    live.wait_log("would drain")
    live.wait_polls(2)
    assert live.stop() == 0
    assert everything() == before
    assert len(live.lines("would")) == 2


def test_systemd_hears_that_the_daemon_is_ready_alive_and_stopping(live):
    live.env["NOTIFY_SOCKET"] = str(live.lab.dir / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(live.env["NOTIFY_SOCKET"])
        systemd.settimeout(60)
        live.start()
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
        assert live.stop() == 0
        assert set(iter(lambda: systemd.recv(100), b"STOPPING=1")) <= {b"WATCHDOG=1"}


def test_the_watchdog_ends_a_stuck_process_with_a_stack_dump(make_live):
    live = make_live(watchdog=8, scheduler={"timeout": 7}, clouds={"site": {"timeout": 7}})
    stuck = (
        "import threading; from nodemanager.cli import main; from nodemanager.clouds.command import driver; "
        "driver.CommandDriver._wait = lambda *_: threading.Event().wait(); main()"
    )
    with live.log_file.open("a") as log:
        live.daemon = live.lab.popen(sys.executable, "-c", stuck, "run", "-c", live.config, stderr=log)
    assert live.daemon.wait(90) == 1
    assert live.lines("list:site has been stuck")
    assert live.lines(r'driver\.py", line \d+ in list_vms'), "the stack dump shows where"


def test_a_watchdog_below_a_timeout_is_a_warning_and_the_call_gets_its_time(make_live):
    live = make_live(clouds={"site": {"timeout": 5}}).start()
    live.configure(watchdog=1)
    assert "watchdog: 1s would end the daemon" in live.cli("reload").out
    live.cloud.inject("list", HANG)
    live.wait_log("did not end within 5 s")
