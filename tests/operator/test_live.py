"""Runs each operator command against the real daemon and real Slurm."""

import pwd
import socket
import subprocess
import sys

import pytest
import requests

from tests.operator.rig import HTML

pytestmark = pytest.mark.slurm

NOBODY = pwd.getpwnam("nobody")
COMMANDS = (["hold", "x"], ["release", "x"], ["retire", "x"], ["pause"], ["resume"], ["reload"])


@pytest.fixture
def ask(cli):
    """Return a function that runs a command in the test's own process, which is quicker than `live.cli`."""

    def run(live, command, *arguments, status=0):
        outcome = cli(command, "--config", live.config, *arguments)
        assert outcome.status == status, outcome
        return outcome

    return run


def as_nobody(live, *arguments, groups=()):
    """Run a command as the user nobody, and return its exit status and output.

    It first imports the code as root, by --help and by reading the file, as nobody may be unable to read it.
    """
    code = f"""
import contextlib, io, os, sys
from nodemanager.cli import main
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    main([sys.argv[1], "--help"])
from nodemanager.files.text import Path, read_text
read_text(Path(sys.argv[-1]))
os.setgroups({list(groups)}); os.setgid({NOBODY.pw_gid}); os.setuid({NOBODY.pw_uid})
main()
"""
    argv = [sys.executable, "-c", code, *arguments, "--config", live.config]
    done = subprocess.run(argv, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_an_operator_sees_why_and_gives_commands(make_live, ask):
    live = make_live(limits={"max_nodes": 1}).start()
    job = live.submit("-c2 -t 10", user="nobody")
    node = live.wait_running(job)
    array = live.submit("-c2 --array=1-3")
    live.wait(
        lambda: ask(live, "status", "--json").json["waiting"]["blocked"] == 3, "the array to be blocked"
    )

    status = live.cli("status")
    assert status.out.startswith("WARNING: 3 jobs blocked: limits.max_nodes is 1\n") and node in status.out
    assert ask(live, "explain", f"{array}_2", "--json").json["setting"] == "limits.max_nodes"
    assert f"Booted for  job {job} of nobody" in ask(live, "explain", node).out
    assert f"no size that fits job {job} costs less" in ask(live, "history", job).out
    live.wait(lambda: ask(live, "cost", "--by", "user", "--json").json["total"]["work"], "work to be metered")
    assert '\n"nobody",' in ask(live, "cost", "--by", "user", "--csv").out
    for command in ("explain", "history", "hold", "release", "retire"):
        assert "there is no node" in ask(live, command, "lab-absent-0", status=2).err

    live.lab.run("scancel", array)
    ask(live, "hold", node)
    live.complete(job)
    live.wait_polls(3)
    assert not live.decisions("drain")
    assert "release it first" in ask(live, "retire", node, status=1).err

    ask(live, "pause", "--reason", "audit")
    ask(live, "release", node)
    live.wait(lambda: "pool is paused" in ask(live, "explain", node).out, "only the pause to keep it")
    live.kill()
    assert ask(live, "status", "--json").json["live"] is False
    assert "released (by " in ask(live, "history", node).out
    for arguments in COMMANDS:
        assert "the daemon is not running" in ask(live, *arguments, status=1).err

    live.start().wait_polls(3)
    assert ask(live, "status", "--json").json["paused"] and live.cloud.alive
    ask(live, "resume")
    live.wait_empty()


def test_retire_waits_for_the_job_unless_forced(live, ask):
    live.start()
    spared, doomed = live.submit("-c2"), live.submit("-c2 --no-requeue")
    first, second = live.wait_running(spared), live.wait_running(doomed)
    live.wait(lambda: ask(live, "status", "--json").json["running"] == 2, "the jobs to be seen")

    ask(live, "retire", first)
    assert f": {doomed} of root" in ask(live, "retire", second, "--force", status=2).err
    ask(live, "retire", second, "--force", "--yes")

    live.wait_gone(second)
    assert live.jobs(doomed)[doomed] != "RUNNING"
    live.complete(spared)
    live.wait_empty()


def test_the_servers_outlast_reloads_and_outdated_nodes_are_retired(make_live, ask):
    live = make_live(http={"listen": 8989}, policy={"idle_grace": 600}).start()
    session = requests.Session()
    session.trust_env = False
    job = live.submit("-c2")
    node = live.wait_running(job)

    live.configure(limits={"max_nodes": "many"})
    assert "limits.max_nodes" in ask(live, "reload", status=2).err
    live.configure(limits={"max_nodes": 7}, http={"listen": 8990})
    with socket.create_server(("127.0.0.1", 8990)):
        assert "old settings stay in force" in ask(live, "reload", status=1).err
    assert session.get("http://127.0.0.1:8989/api/v1/status", timeout=60).json()["max_nodes"] == 10

    live.configure(pools={"cpu": {"boot": {"before_join": "true"}}})
    assert "outdated" in ask(live, "reload").out
    assert session.get("http://127.0.0.1:8990/api/v1/status", timeout=60).json()["max_nodes"] == 7
    with pytest.raises(requests.ConnectionError):
        session.get("http://127.0.0.1:8989/healthz", timeout=60)
    ask(live, "reload")

    live.lab.update_node(node, "State=DRAIN", f"Reason={HTML}")
    page = live.wait(lambda: "&lt;img" in (text := session.get("http://127.0.0.1:8990/").text) and text)
    assert "<img src=x" not in page
    live.lab.update_node(node, "State=UNDRAIN")

    ask(live, "retire", "--outdated", "--max-unavailable", "2")
    live.wait_decision("drain", node)
    live.complete(job)
    live.wait_empty()
    assert live.stop() == 0
    assert not (live.state_dir / "control.sock").exists()


def test_file_permissions_decide_who_may_give_commands(live):
    live.start()

    for arguments in (["status"], ["pause"]):
        status, said = as_nobody(live, *arguments)
        assert (status, said[:13]) == (1, "no permission"), said
    live.state_dir.chmod(0o755)
    assert as_nobody(live, "pause")[0] == 1

    assert as_nobody(live, "pause", groups=[live.state_dir.stat().st_gid]) == (0, "paused all pools\n")
    assert live.wait_log("steer: paused").endswith("nobody)")


def test_a_dry_run_serves_nothing(make_live):
    live = make_live(http={"listen": 8989}).start("--dry-run")

    assert not live.state_dir.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 8989))
