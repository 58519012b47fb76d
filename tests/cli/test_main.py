"""What all commands share: help, exit statuses, finding the configuration file, and quick start-up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nodemanager import __version__, configuration
from nodemanager.cli import COMMANDS
from nodemanager.model.errors import CloudError
from tests.settings.samples import CONFIG, changed, write

PROGRAM = [sys.executable, "-m", "nodemanager"]


def test_version(cli):
    assert cli("--version") == (0, f"nodemanager {__version__}\n", "")


def test_help_lists_every_command(cli):
    listed = cli("--help").out.partition("Commands:")[2]
    assert set(COMMANDS) <= {line.split()[0] for line in listed.strip().splitlines()}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_own_help(cli, name):
    outcome = cli(name, "--help")
    assert outcome.status == 0
    assert outcome.out.startswith(f"Usage: nodemanager {name}")
    assert not outcome.out.split("\n\n")[1].startswith(("Options:", "Arguments:"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["chek"], "'check'"), (["check", "--jsno"], "--json"), (["--config", "x", "check"], "--config")],
)
def test_bad_usage_is_status_2(cli, arguments, words):
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_the_file_comes_from_the_option_then_the_environment_then_etc(cli, tmp_path, monkeypatch):
    asked = []

    def load(path):
        asked.append(path)
        raise CloudError("enough")

    monkeypatch.setattr(configuration, "load_with_warnings", load)
    cli("check")
    monkeypatch.setenv("NODEMANAGER_CONFIG", "variable.yaml")
    cli("check")
    cli("check", "--config", "option.yaml")
    assert asked == [Path("/etc/nodemanager/config.yaml"), Path("variable.yaml"), Path("option.yaml")]


def test_a_failure_is_one_message_as_plain_text_and_status_1(cli, monkeypatch):
    def load(path):
        raise CloudError("[/bold] \x1b[2J said the cloud")

    monkeypatch.setattr(configuration, "load_with_warnings", load)
    assert cli("check") == (1, "", "[/bold] \\x1b[2J said the cloud\n")


def test_check_sums_up_a_good_file(cli, tmp_path):
    path = write(tmp_path, CONFIG)
    assert cli("check", "--config", path).out.splitlines()[-1].split()[:4] == ["cpu", "aws", "10", "1"]
    pool = cli("check", "--config", path, "--json").json["settings"]["pools"]["cpu"]
    assert (pool["policy"]["idle_grace"], pool["launch"]["image"]) == (120, "ami-0123456789abcdef0")


def test_check_refuses_a_bad_file_with_status_2(cli, tmp_path):
    path = write(tmp_path, changed(CONFIG, "idle_grace", "idle_grase"))
    message = f"{path}:7: policy.idle_grase: unknown key; did you mean `idle_grace`?"
    assert cli("check", "--config", path) == (2, "", message + "\n")
    assert cli("check", "--config", path, "--json").json == {"valid": False, "problems": [message]}


@pytest.mark.parametrize("arguments", [["--version"], ["schema"]], ids=["short", "long"])
def test_a_closed_pipe_is_quiet(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*PROGRAM, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "nodemanager: [Errno 28] No space left on device\n")


def test_a_command_imports_no_other_and_no_heavy_library(tmp_path):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import nodemanager.__main__"
    output = subprocess.check_output([sys.executable, "-c", script, "check", "-c", write(tmp_path, CONFIG)])
    modules = set(output.decode().splitlines()[-1].split())
    assert "nodemanager.cli.check" in modules
    assert not modules & {"nodemanager.cli.schema", "nodemanager.simulator", "libcloud", "requests", "flask"}
