"""Tests the control socket, and the commands that are sent through it, on the modelled site."""

import getpass
import io
import json
import socket
import stat
import threading
from contextlib import ExitStack

import pytest

from nodemanager.api import handlers, server
from nodemanager.api.client import ask
from nodemanager.journal import JournalReader
from nodemanager.model.errors import NodeManagerError


def send(site, line):
    def client():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(site.state_dir / "control.sock"))
            connection.sendall(line + b"\n")
            return json.loads(connection.makefile().readline())

    return site.meanwhile(client)


class Terminal(io.StringIO):
    """A standard input that claims to be a terminal, and calls a function before it answers."""

    def __init__(self, answer, before_answering=lambda: None):
        super().__init__(answer)
        self._before_answering = before_answering

    def isatty(self):
        return True

    def readline(self):
        self._before_answering()
        return super().readline()


def test_it_works_in_a_deep_directory_over_a_dead_daemons_socket(make_site, tmp_path, command, monkeypatch):
    site = make_site(tmp_path / ("deep" * 30) / ("er" * 60))
    monkeypatch.chdir(site.state_dir)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("control.sock")
    monkeypatch.chdir("/")
    assert "the daemon is not running" in command(site, "pause").err

    site.serve_socket()

    assert command(site, "pause").out == "paused all pools\n"
    assert stat.S_IMODE((site.state_dir / "control.sock").stat().st_mode) == 0o660
    site.cleanup.close()
    assert not (site.state_dir / "control.sock").exists()


def test_the_caller_is_named_by_the_kernel_and_not_by_the_request(site):
    site.serve_socket()

    refused = send(site, b'{"command": "pause", "arguments": {"by": "someone"}}')
    send(site, b'{"command": "pause", "arguments": {}, "by": "someone"}')

    assert refused["bad_input"]
    [decision] = site.ask("history", kind="steer")["decisions"]
    assert decision["by"].split()[-1] == getpass.getuser()


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"command": "view", "arguments": {}}',
        b'{"command": "hold", "arguments": {"node": ["a"]}}',
        b'{"command": "hold", "arguments": {"node": "\\ud800"}}',
        b'{"command": "hold", "arguments": {"node": "a", "duration": "-1"}}',
        b'{"command": "pause", "arguments": {"until": "1e300"}}',
        b'{"command": "pause", "arguments": {"until": "2020-01-01"}}',
        b'{"command": "pause", "arguments": {"pool": "nope"}}',
        b'{"command": "retire", "arguments": {"outdated": true, "max_unavailable": 0}}',
        b'{"command": "retire", "arguments": {}}',
        b'{"command": "cost", "arguments": {"since": "9999-12"}}',
    ],
    ids=lambda line: ascii(line[:70]),
)
def test_a_bad_request_is_refused_and_changes_nothing(site, line):
    site.serve_socket()

    assert send(site, line)["bad_input"]
    assert not site.ask("history", kind="steer")["decisions"]


def test_a_silent_client_holds_up_no_other(site, command):
    site.serve_socket()
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(str(site.state_dir / "control.sock"))

        assert command(site, "pause").status == 0
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.recv(1)


def test_more_slow_clients_than_there_are_places_lock_no_operator_out(site, command, monkeypatch):
    monkeypatch.setattr(server, "_CLIENT_TIMEOUT_S", 1000)  # As for clients that send a byte now and then.
    site.serve_socket()
    with ExitStack() as stack:
        for _ in range(200):
            slow = stack.enter_context(socket.socket(socket.AF_UNIX))
            slow.connect(str(site.state_dir / "control.sock"))
            slow.sendall(b'{"comm')

        assert command(site, "pause").status == 0


def test_a_command_that_timed_out_is_not_carried_out_later(site, monkeypatch):
    node = site.run()
    site.serve_socket()
    monkeypatch.setattr(handlers, "_LOOP_TIMEOUT_S", 0.05)

    with pytest.raises(NodeManagerError, match="did not answer"):
        ask(site.state_dir, "retire", node=node, force=True)
    site.world.run_for(60)

    assert site.ask("explain", subject=node)["state"] == "busy"


def test_a_command_is_in_the_journal_before_it_is_answered(site):
    site.serve_socket()
    site.world.latencies["journal"] = (1, 0)

    def pause():
        clock = threading.Timer(0.3, site.on_loop, [lambda: site.world.run_for(3)])
        clock.start()
        ask(site.state_dir, "pause")
        stored = JournalReader(site.state_dir).facts().get("pauses")
        clock.join()
        return stored

    assert site.meanwhile(pause)


def test_a_hold_a_release_and_a_retirement_that_the_scheduler_has_not_seen_outlast_a_restart(site):
    held, released, retired = site.run(300), site.run(300), site.run(300)
    site.ask("hold", node=released)
    site.world.run_for(5)
    site.world.scheduler.stop_controller()
    for name, node in (("hold", held), ("release", released), ("retire", retired)):
        site.ask(name, node=node)
    site.world.restart()
    site.start_api()
    site.world.scheduler.restart_controller()
    site.world.run_for(30)

    assert site.ask("explain", subject=retired)["reason"] == "ops retired it"
    assert "orders" not in JournalReader(site.state_dir).facts()
    site.world.run_for(1000)
    assert [vm.name for vm in site.world.alive] == [held]
    assert not site.world.scheduler.killed


def test_holds_and_pauses_end_when_they_were_told_to(site, command):
    node = site.run(10)
    site.serve_socket()

    assert command(site, "hold", node, "--for", "1h").status == 0
    site.world.run_for(3500)
    assert site.world.alive
    assert command(site, "pause", "--pool", "cpu", "--until", "02:00", "--reason", "audit").status == 0
    site.world.run_until(lambda: not site.world.alive)

    assert 7200 < site.world.now < 7400


@pytest.mark.parametrize(
    ("stdin", "options", "status"),
    [
        (Terminal("y\n"), [], 0),
        (Terminal("\n"), [], 1),
        (io.StringIO("y\n"), [], 2),
        (io.StringIO(), ["--yes"], 0),
    ],
    ids=["agreed", "declined", "no terminal", "--yes"],
)
def test_force_names_the_jobs_and_asks_first(site, command, monkeypatch, stdin, options, status):
    node = site.run(name="7", user="ada")
    site.serve_socket()
    monkeypatch.setattr("sys.stdin", stdin)

    outcome = command(site, "retire", node, "--force", *options)
    site.world.run_for(60)

    assert f"This kills 1 job on {node}: 7 of ada" in outcome.err
    assert outcome.status == status
    assert bool(site.world.scheduler.killed) == (status == 0)


def test_force_spares_a_job_that_started_while_the_question_was_open(site, command, monkeypatch):
    node = site.run(cpus=1)
    site.serve_socket()
    monkeypatch.setattr(
        "sys.stdin", Terminal("y\n", lambda: site.on_loop(lambda: site.run(cpus=1, name="new")))
    )

    outcome = command(site, "retire", node, "--force")
    site.world.run_for(60)

    assert (outcome.status, outcome.err.endswith("job new has started there since; nothing was done\n")) == (
        1,
        True,
    )
    assert not site.world.scheduler.killed
