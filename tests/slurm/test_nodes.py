"""Reading and changing nodes, against real Slurm."""

import contextlib
import json
import math
import os
import time

import pytest

from nodemanager.model.errors import NodeManagerError, SchedulerError
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.snapshot import (
    Condition,
    DrainState,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
)
from tests.slurm.rig import Rig, record_calls, settings_for, shim
from tests.support.slurm_lab import version, wait_for

pytestmark = pytest.mark.slurm
STATIC = "NodeName=static NodeAddr=10.77.0.2 CPUs=2 RealMemory=2000 Feature=nodemanager=lab"


@pytest.mark.releases
def test_a_node_joins_drained_and_as_its_offer_says(rig):
    rig.join("lab-a-0", offer=1)
    job = rig.lab.sbatch("--gres gpu:1 -c2 --mem 1000")
    node, offer = rig.slurm.read().nodes["lab-a-0"], rig.offers[1]
    assert (node.drain_state, node.ours, node.empty, node.weight) == (
        DrainState.STARTUP,
        True,
        True,
        offer.weight,
    )
    assert node.machine == offer.machine._replace(partitions=frozenset({"main"}))
    assert rig.lab.job(job) == "PENDING"

    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP)])
    rig.lab.wait_job(job)
    snapshot = rig.slurm.read()
    node = snapshot.nodes["lab-a-0"]
    assert (node.drain_state, node.busy, list(snapshot.nodes)) == (DrainState.OPEN, True, ["lab-a-0"])
    assert node.free == Resources(6, offer.machine.capacity.memory_mib - 1000, gpus(1, "a100"))
    assert [(each.id, each.nodes, each.user, each.cpus) for each in snapshot.running] == [
        (job, ("lab-a-0",), "root", 2)
    ]


def test_undraining_a_node_starts_its_job_without_backfill_or_a_ping(make_rig):
    rig = make_rig("SchedulerParameters=bf_interval=-1,sched_interval=3600")
    job = rig.lab.sbatch()
    rig.join("lab-a-0")
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP)])
    assert rig.node("lab-a-0").responding
    rig.lab.wait_job(job)


@pytest.mark.parametrize(
    "drain_state", [DrainState.IDLE, DrainState.RETIRING, DrainState.LOST, DrainState.TERMINATING]
)
def test_drains_and_holds_outlast_the_adapter_and_the_controller(rig, drain_state):
    rig.join("lab-a-0", undrained=True)
    rig.slurm.apply([SetDrainState("lab-a-0", drain_state, DrainState.OPEN), SetHold("lab-a-0", math.inf)])
    rig.lab.restart_controller()
    node = Rig(rig.lab).node("lab-a-0")
    assert (node.drain_state, node.reason, node.held_until) == (
        drain_state,
        f"nodemanager:{drain_state.value}",
        math.inf,
    )


def test_a_node_that_is_no_longer_as_it_was_seen_is_not_undrained(rig):
    rig.join("lab-a-0")
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.STARTUP)])
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP)])
    assert rig.node("lab-a-0").drain_state is DrainState.TERMINATING


def test_a_held_node_takes_jobs_and_its_hold_can_end(rig):
    rig.join("lab-a-0", undrained=True)
    rig.slurm.apply([SetHold("lab-a-0", 1900000000.5)])
    rig.lab.wait_job(rig.lab.sbatch())
    assert rig.node("lab-a-0").held_until == 1900000000.5
    rig.slurm.apply([SetHold("lab-a-0", None)])
    assert rig.node("lab-a-0").held_until is None


@pytest.mark.releases
def test_a_hold_keeps_what_the_site_has_in_extra(rig):
    extras = {"lab-a-0": '{"rack": 7, "zone": "a b"}', "lab-a-1": '"ticket" 12', "lab-a-2": "(null)"}
    for name, extra in extras.items():
        rig.join(name)
        if extra != "(null)":
            rig.lab.update_node(name, f"Extra={extra}")
    for until in (2e9, 3e9):
        rig.slurm.apply([SetHold(name, until) for name in extras])
        assert [rig.node(name).held_until for name in extras] == [until] * 3
    assert json.loads(rig.lab.nodes("Extra")["lab-a-0"]).items() > json.loads(extras["lab-a-0"]).items()
    rig.slurm.apply([SetHold(name, None) for name in extras])
    assert rig.lab.nodes("Extra") == extras


@pytest.mark.releases
def test_a_busy_node_is_drained_and_undrained_under_its_job(rig):
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(job := rig.lab.sbatch())
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)])
    assert (rig.node("lab-a-0").drain_state, rig.node("lab-a-0").busy) == (DrainState.IDLE, True)
    with pytest.raises(SchedulerError, match="still holds a job"):
        rig.slurm.apply([Remove("lab-a-0")])
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.IDLE)])
    assert (rig.node("lab-a-0").drain_state, rig.node("lab-a-0").reason) == (DrainState.OPEN, "")
    assert rig.lab.job(job) == "RUNNING"


@pytest.mark.releases
def test_a_suspended_job_keeps_its_node(rig):
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(job := rig.lab.sbatch())
    rig.lab.run("scontrol", "suspend", job)
    assert rig.lab.nodes()["lab-a-0"].startswith("idle") or version() > "23"
    assert rig.node("lab-a-0").busy
    assert rig.slurm.read().nodes["lab-a-0"].busy
    with pytest.raises(SchedulerError, match="still holds a job"):
        rig.slurm.apply([Remove("lab-a-0")])
    assert "lab-a-0" in rig.lab.nodes()


def test_a_job_between_two_reads_shows_in_last_busy_and_in_ended(rig):
    rig.join("lab-a-0", undrained=True)
    before = rig.node("lab-a-0").last_busy
    good, bad, cancelled = rig.lab.sbatch("", "sleep 1"), rig.lab.sbatch("", "exit 3"), rig.lab.sbatch("-H")
    rig.lab.run("scancel", cancelled)
    rig.lab.wait_job(good, "COMPLETED")
    rig.lab.wait_job(bad, "FAILED")
    snapshot = rig.slurm.read()
    assert snapshot.nodes["lab-a-0"].last_busy > before
    assert {job.id: (job.failed, job.nodes) for job in snapshot.ended} == {
        good: (False, ("lab-a-0",)),
        bad: (True, ("lab-a-0",)),
    }


@pytest.mark.parametrize("state", ["DRAIN", "DOWN", "FAIL"])
def test_an_administrators_reason_is_read_whole_and_never_overwritten(rig, state):
    reason = 'fan [a@b] | State=IDLE Comment=x\nsecond "line"'
    rig.join("lab-a-0", undrained=True)
    rig.slurm.read_nodes()
    rig.lab.update_node("lab-a-0", f"State={state}", f'Reason="{reason}"')
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)])
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.EXTERNAL, "Prolog error")])
    assert (rig.node("lab-a-0").drain_state, rig.node("lab-a-0").reason) == (DrainState.EXTERNAL, reason)
    rig.slurm.apply([SetDown("lab-a-0")])
    assert (rig.node("lab-a-0").down, rig.node("lab-a-0").reason) == (True, reason)
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.EXTERNAL, reason)])
    assert rig.node("lab-a-0").drain_state is DrainState.TERMINATING


def test_a_node_under_maintenance_can_be_drained(rig):
    rig.join("lab-a-0", undrained=True)
    window = ["StartTime=now", "Duration=60", "Users=root", "Flags=MAINT", "Nodes=lab-a-0"]
    rig.lab.run("scontrol", "create", "reservation", *window)
    wait_for(lambda: rig.node("lab-a-0").condition is Condition.MAINTENANCE)
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)])
    assert rig.node("lab-a-0").drain_state is DrainState.IDLE


def test_a_node_with_less_than_it_declares_is_invalid(make_rig):
    rig = make_rig("SlurmdParameters=shutdown_on_reboot")
    rig.lab.add_node("lab-a-0", "CPUs=1 RealMemory=99999999 State=DRAIN")
    wait_for(lambda: rig.node("lab-a-0").invalid)
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, *rig.node("lab-a-0")[3:5])])
    assert rig.node("lab-a-0").drain_state is DrainState.TERMINATING


@pytest.mark.releases
def test_a_static_node_is_capacity_but_is_never_changed(make_rig):
    rig = make_rig(STATIC)
    rig.lab.start_static_node("static", "10.77.0.2")
    rig.join("lab-a-0")
    before = rig.node("static")
    assert (before.dynamic, before.ours, before.drain_state) == (False, False, DrainState.OPEN)
    changes = [SetDrainState("static", DrainState.IDLE, DrainState.OPEN), SetDown("static"), Remove("static")]
    changes += [SetFeatures("static", frozenset({"x"}), 5), SetHold("static", 1.0), Remove("lab-a-0")]
    with pytest.raises(SchedulerError, match=r"static is defined in slurm\.conf"):
        rig.slurm.apply(changes)
    assert rig.slurm.read_nodes() == {"static": before}


@pytest.mark.parametrize("options", ["-N1", "-N2", "-a 1-2"])
@pytest.mark.releases
def test_setting_a_lost_node_down_requeues_its_jobs_without_the_delay(rig, options):
    for name in ("lab-a-0", "lab-a-1"):
        rig.join(name, undrained=True)
    job = rig.lab.sbatch(options, "srun sh -c 'mktemp begun.XXXX; sleep 3600'")
    wait_for(lambda: len(list(rig.lab.work.glob("begun.*"))) == (1 if options == "-N1" else 2))
    lost = rig.lab.job(job, "BatchHost").split()[0]
    rig.lab.kill_node(lost)
    assert rig.slurm.probe(list(rig.slurm.read_nodes().values())) == {"lab-a-0", "lab-a-1"} - {lost}
    rig.slurm.apply([SetDrainState(lost, DrainState.RETIRING, DrainState.OPEN), SetDown(lost)])
    node = rig.node(lost)
    assert (node.down, node.empty, node.drain_state) == (True, True, DrainState.RETIRING)
    if options == "-N1":  # No later event is needed to wake the scheduler.
        wait_for(lambda: rig.lab.job(job, "BatchHost") not in (lost, "n/a"), timeout=45)
    rig.slurm.apply([Remove(lost)])
    rig.join("lab-a-2", undrained=True)
    wait_for(
        lambda: not rig.waiting() and set(rig.lab.job(job).split()) == {"RUNNING"}, timeout=100
    )  # not 120
    assert "1" in rig.lab.job(job, "RestartCnt").split()


def test_a_failed_attempt_to_skip_the_requeue_delay_is_retried(rig, monkeypatch, tmp_path):
    rig.join("lab-a-0", undrained=True)
    job = rig.lab.sbatch()
    rig.lab.wait_job(job)
    rig.lab.kill_node("lab-a-0")
    (refusing := tmp_path / "refusing").touch()
    refusal = f'case "$*" in *StartTime=*) [ -e {refusing} ] && echo "timed out" >&2 && exit 1 ;; esac'
    shim(monkeypatch, tmp_path, "scontrol", f'{refusal}\nexec "$REAL" "$@"')
    with contextlib.suppress(SchedulerError):
        rig.slurm.apply([SetDown("lab-a-0")])
    assert rig.waiting()[job].begin_at > time.time() + 60
    refusing.unlink()
    assert rig.waiting()[job].begin_at < time.time() + 60


def test_features_and_weight_are_repaired(rig):
    rig.join("lab-a-0")
    offer = rig.offers[0]
    rig.lab.update_node("lab-a-0", "AvailableFeatures=", "ActiveFeatures=", "Weight=1")
    assert not rig.node("lab-a-0").ours
    rig.slurm.apply([SetFeatures("lab-a-0", offer.machine.features, offer.weight)])
    node = rig.node("lab-a-0")
    assert (node.ours, node.machine.features, node.weight) == (True, offer.machine.features, offer.weight)


def test_calls_do_not_grow_with_the_fleet(rig, monkeypatch, tmp_path):
    names = [f"lab-a-{index}" for index in range(6)]
    for name in names:
        rig.join(name)
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.apply([SetDrainState(name, DrainState.OPEN, DrainState.STARTUP) for name in names])
    assert len([call for call in calls() if " update " in call]) == 1
    first = rig.slurm.read()
    calls()
    monkeypatch.setattr("nodemanager.schedulers.slurm.adapter._SITE_LIFE_S", math.inf)
    second = rig.slurm.read()
    assert [call.split()[0] for call in calls()] == ["scontrol", "squeue"]
    assert all(second.nodes[name] is first.nodes[name] for name in names)
    assert {node.drain_state for node in second.nodes.values()} == {DrainState.OPEN}


def test_the_look_before_a_write_serves_only_that_write(rig, monkeypatch, tmp_path):
    rig.join("lab-a-0", undrained=True)
    seen, calls = rig.slurm.read_nodes(), record_calls(monkeypatch, tmp_path)
    drain = SetDrainState("lab-a-0", DrainState.IDLE, DrainState.OPEN)
    rig.slurm.apply([drain], seen)
    assert [call.split()[:2] for call in calls()] == [["scontrol", "update"]]
    rig.lab.update_node("lab-a-0", "State=DRAIN", "Reason=fan")
    rig.slurm.apply([drain], seen)
    assert rig.node("lab-a-0").reason == "fan"
    rig.slurm.apply([drain], seen)
    assert rig.node("lab-a-0").reason == "fan"


def test_a_name_that_vanishes_during_a_write_does_not_stop_the_rest(rig, monkeypatch, tmp_path):
    names = [f"lab-a-{index}" for index in range(3)]
    for name in names:
        rig.join(name)
    sabotage = '[ "$1" != update ] || "$REAL" delete NodeName=lab-a-1 2>/dev/null; exec "$REAL" "$@"'
    shim(monkeypatch, tmp_path, "scontrol", sabotage)
    rig.slurm.apply(
        [SetDrainState(name, DrainState.IDLE, DrainState.STARTUP) for name in names] + [Remove("lab-never-0")]
    )
    assert {name: node.drain_state for name, node in rig.slurm.read_nodes().items()} == {
        "lab-a-0": DrainState.IDLE,
        "lab-a-2": DrainState.IDLE,
    }


def test_a_failed_write_is_raised_after_the_others(rig, monkeypatch, tmp_path):
    rig.join("lab-a-0")
    rig.join("lab-a-1")
    shim(
        monkeypatch, tmp_path, "scontrol", '[ "$1" != update ] || { echo no >&2; exit 1; }; exec "$REAL" "$@"'
    )
    with pytest.raises(SchedulerError, match="scontrol update failed: no"):
        rig.slurm.apply([SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP), Remove("lab-a-1")])
    assert list(rig.slurm.read_nodes()) == ["lab-a-0"]


@pytest.mark.parametrize("field", ["Comment", "Extra", "AvailableFeatures ActiveFeatures", "Reason"])
def test_a_nodes_text_forges_no_node_and_hides_no_job(rig, field):
    rig.join("lab-a-0")
    rig.join("lab-a-1")
    idle_record = rig.lab.run("scontrol", "-o", "show", "node", "lab-a-1").strip()
    rig.slurm.apply(
        [SetDrainState(name, DrainState.OPEN, DrainState.STARTUP) for name in ("lab-a-0", "lab-a-1")]
    )
    rig.lab.wait_job(rig.lab.sbatch("-N2"))
    rig.slurm.read()
    forged = f"\x1f\x1e State=IDLE\n{idle_record}\n{idle_record.replace('lab-a-1', 'forged')}\n"
    rig.lab.update_node("lab-a-0", *(f"{key}=" + os.fsdecode(b"\xff") + forged for key in field.split()))
    for nodes in (rig.slurm.read().nodes, rig.slurm.read_nodes()):
        assert {name: (node.drain_state, node.busy, node.free.cpus) for name, node in nodes.items()} == {
            "lab-a-0": (DrainState.OPEN, True, 1),
            "lab-a-1": (DrainState.OPEN, True, 1),
        }


@pytest.mark.parametrize(
    ("command", "damage"),
    [
        ("scontrol", "head -n 1"),
        ("scontrol", "head -c -200"),
        ("scontrol", "head -c 0"),
        ("scontrol", "sed 's/ State=[^ ]*//'"),
        ("squeue", "head -c -20"),
        ("squeue", "head -c 0"),
        ("squeue", "sed 's/PENDING.//'"),
    ],
)
def test_damaged_output_is_an_error_not_a_smaller_cluster(rig, monkeypatch, tmp_path, command, damage):
    rig.join("lab-a-0")
    rig.join("lab-a-1")
    rig.lab.sbatch()
    assert len(rig.slurm.read().nodes) == 2
    shim(monkeypatch, tmp_path, command, f'"$REAL" "$@" | {damage}')
    with pytest.raises(SchedulerError):
        rig.slurm.read()


def test_the_callers_filters_do_not_hide_anything(rig, monkeypatch):
    rig.join("lab-a-0")
    job = rig.lab.sbatch()
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    assert [(each.id, each.not_ready) for each in rig.slurm.read().waiting] == [(job, None)]


def test_a_hung_controller_is_an_error_but_no_reason_to_refuse_a_start(make_rig):
    rig = make_rig(settings=settings_for(scheduler={"timeout": 1}), advertise=False)
    rig.lab.signal("slurmctld", "STOP")
    rig.slurm.verify()
    with pytest.raises(SchedulerError, match="no answer within 1 s"):
        wait_for(lambda: rig.slurm.read_nodes() is None)


def test_old_or_missing_commands_are_refused(rig, monkeypatch, tmp_path):
    rig.slurm.verify()
    shim(monkeypatch, tmp_path, "scontrol", "echo slurm-wlm 22.05.6")
    with pytest.raises(NodeManagerError, match=r"22\.05\.6 is too old.*FUTURE"):
        rig.slurm.verify()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NodeManagerError, match=r"cannot run squeue.*PATH"):
        rig.slurm.verify()
