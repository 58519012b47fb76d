"""The `command` protocol, to the letter, and programs that break it."""

import os
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from nodemanager.model.errors import Denied
from nodemanager.model.vms import CLUSTER_TAG, VmState
from nodemanager.testing.contract import unknown_outcome
from tests.clouds.rigs import PRIVATE_LINE
from tests.support.slurm_lab import wait_for
from tests.support.stand_in import Response


def program(command, script, **cloud):
    return command.connect(command=["sh", "-c", script, "program"], **cloud)


def test_what_the_program_is_sent(command):
    cloud, request = command.connect(), command.request(2)
    cloud.terminate(cloud.launch(request))
    cloud.list_vms()
    launch, terminate, listing = (sent.json for sent in command.server.requests)
    scripts = [vm.pop("boot_script") for vm in launch["vms"]]
    vms = [{"name": name, "slurmd_conf": "Feature=a"} for name in request.names]
    assert launch == {"token": request.token, "size": "small", "tags": request.tags, "vms": vms}
    assert all(
        f"NODEMANAGER_NODE={name}\n" in script for name, script in zip(request.names, scripts, strict=True)
    )
    assert terminate == {"ids": [f"id-{name}" for name in request.names]}
    assert listing == {"cluster": command.cluster}


def test_the_console_is_asked_for_only_if_the_program_is_said_to_have_one(command):
    [vm] = command.connect().launch(command.request())
    answer = f"""[ "$1" = console ] && grep -q {vm.id} && echo '{{"console": "login:"}}'"""
    assert program(command, answer, console=True).console(vm) == "login:"
    assert program(command, answer).console(vm) == ""
    unknown_outcome(program(command, "echo {}", console=True).console, vm)


def test_a_pools_launch_settings_are_passed_on_and_its_market_is_its_vms(command):
    sizes = {"small": {"cpus": 2, "memory": "4GiB", "price": 1, "spot_price": 0.5}}
    cloud = command.connect({"image": "slurm", "disks": [1, 2]}, {"markets": ["spot"], "sizes": sizes})
    cloud.launch(command.request(spot=True))
    assert command.server.requests[0].json["launch"] == {"image": "slurm", "disks": [1, 2]}
    assert [vm.spot for vm in cloud.list_vms()] == [True]


def test_the_malformed_entries_of_others_do_no_harm(command):
    ours = command.server.add("ours", {CLUSTER_TAG: command.cluster}) | {"id": 7, "state": "rebooting"}
    others = [{}, {"id": None, "tags": None}, {"tags": ["web"]}, {"tags": {CLUSTER_TAG: "other"}, "state": 3}]
    command.server.inject("list", Response(200, {"vms": [*others, ours, ours]}))
    assert [(vm.id, vm.size, vm.state) for vm in command.connect().list_vms()] == [
        ("7", "small", VmState.UNKNOWN)
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("id", None),
        ("name", ""),
        ("state", None),
        ("launched_at", "2026-01-01T00:00:00Z"),
        ("launched_at", float("nan")),
        ("launched_at", 1.8e12),
        ("tags", "as text"),
    ],
)
def test_a_malformed_entry_of_ours_fails_the_listing(command, key, value):
    vm = command.server.add("ours", {CLUSTER_TAG: command.cluster})
    vm[key] = f"{CLUSTER_TAG}={command.cluster}" if key == "tags" else value
    assert f"`{key}`" in str(unknown_outcome(command.connect().list_vms))


def test_a_launched_vm_that_lacks_its_tags_is_reported(command):
    command.server.inject("launch", Response(200, {"vms": [command.server.add("bare", {})]}))
    assert "without the tags" in str(unknown_outcome(command.connect().launch, command.request()))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("""echo '{"vms": []}'; exit 1""", "status 1"),
        ("""echo '{"error": "sold_out"}'; exit 2""", "status 2: sold_out"),
        ("""echo '{"error": "sold_out", "vms": []}'""", "status 0: sold_out"),
        ("""echo '{"error": "bored", "message": "not today"}'; exit 1""", "not today"),
        ("""echo '{"error": ["quota"]}'; exit 1""", "quota"),
        (r"printf 'no \033[2J\377route\n' >&2; exit 1", "no ?[2J\ufffdroute"),
        ("kill -KILL $$", "signal 9"),
    ],
)
def test_any_other_failure_leaves_the_outcome_unknown(command, script, words):
    assert words in str(unknown_outcome(program(command, script).launch, command.request()))


def test_a_program_that_logs_its_input_leaks_no_boot_script(command):
    message = str(unknown_outcome(program(command, "cat >&2; exit 3").launch, command.request()))
    assert "hunter2" in PRIVATE_LINE and "hunter2" not in message


def test_a_missing_program_is_denied(command, tmp_path):
    with pytest.raises(Denied, match="No such file"):
        command.connect(command=str(tmp_path / "absent")).launch(command.request())


def test_a_timeout_kills_the_whole_process_group(command, tmp_path):
    cloud = program(command, f"sleep 600 & echo $! >{tmp_path}/child; wait", timeout=3)
    assert "within 3 s" in str(unknown_outcome(cloud.list_vms))
    status = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/cmdline")
    wait_for(lambda: not is_running(status), "the child to end")


def is_running(cmdline):
    try:
        return bool(cmdline.read_bytes())
    except OSError:
        return False


def test_a_child_that_keeps_the_output_open_neither_delays_the_call_nor_is_killed(command, tmp_path):
    assert (
        program(command, f"""sleep 600 & echo $! >{tmp_path}/child; echo '{{"vms": []}}'""").list_vms() == []
    )
    child = int((tmp_path / "child").read_text())
    wait_for(lambda: is_running(Path(f"/proc/{child}/cmdline")), "the child to be running")
    os.kill(child, signal.SIGKILL)


@pytest.fixture
def full_temporary_folder(tmp_path, monkeypatch):
    folder = tmp_path / "full"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", folder]).returncode:
        pytest.skip("a full disk needs the right to mount one")
    (folder / "filler").write_bytes(bytes(4096))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    subprocess.run(["umount", folder], check=True)


def test_the_program_runs_while_the_disk_is_full(command, full_temporary_folder):
    cloud = command.connect()
    started = cloud.launch(command.request())
    assert cloud.list_vms()[0].id == started[0].id
    cloud.terminate(started)


def test_the_program_hears_of_a_wide_job_and_may_give_a_vms_reason(command):
    cloud = command.connect()
    first, _ = cloud.launch(replace(command.request(2), least=2))
    cloud.launch(command.request(2))
    assert [request.json.get("least") for request in command.server.calls("launch")] == [2, None]
    entry = {"id": first.id, "name": first.name, "launched_at": 1, "tags": {CLUSTER_TAG: command.cluster}}
    entry |= {"state": "terminated", "reason": "no\nroom", "reason_code": "sold_out"}
    command.server.inject("list", Response(200, {"vms": [entry]}))
    (vm,) = cloud.list_vms()
    assert (vm.state, vm.reason, vm.sold_out) == (VmState.TERMINATED, "no room", True)
