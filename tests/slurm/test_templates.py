"""Templates, and Slurm's steps in the boot script, against real Slurm."""

import dataclasses

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.model.vms import NAME_VARIABLE
from tests.slurm.rig import SIZES, Rig, record_calls, settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm


def accepted(lab, options):
    return bool(lab.run("sbatch", *options.split(), "--wrap", "true", check=False))


def with_memory(offer, memory_mib):
    capacity = offer.machine.capacity._replace(memory_mib=memory_mib)
    return dataclasses.replace(offer, machine=offer.machine._replace(capacity=capacity))


@pytest.mark.releases
def test_templates_make_sbatch_accept_what_a_size_can_run(make_rig):
    rig = make_rig("EnforcePartLimits=ALL")
    assert accepted(rig.lab, "-N4 -c8 --gres gpu:a100:2 -C instancetype=Standard_NC.8")
    assert not accepted(rig.lab, "-N9")
    assert not accepted(rig.lab, "--mem 32G")
    snapshot = rig.slurm.read()
    assert snapshot.nodes == {}
    assert snapshot.partitions == {offer.key: {"main"} for offer in rig.offers}


def test_each_offer_learns_its_partitions(make_rig):
    rig = make_rig("NodeSet=big Feature=instancetype=Standard_NC.8", "PartitionName=gpu Nodes=big")
    assert rig.slurm.read().partitions == {rig.offers[0].key: set(), rig.offers[1].key: {"gpu"}}


def test_a_read_without_advertising_changes_nothing_and_finds_what_exists(make_rig):
    rig = make_rig(advertise=False)
    assert (rig.slurm.read().partitions, rig.templates()) == ({}, [])
    rig.slurm.advertise([with_memory(rig.offers[0], 3000)])
    assert Rig(rig.lab).slurm.read().partitions == {rig.offers[0].key: {"main"}}


def test_changed_templates_are_made_before_the_old_ones_go(rig, monkeypatch, tmp_path):
    before = rig.templates()
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.advertise(rig.offers)
    assert not [call for call in calls() if "NodeName" in call]
    rig.slurm.advertise([with_memory(rig.offers[0], 3000), rig.offers[1]])
    assert [call.split()[1] for call in calls() if "NodeName" in call] == ["create", "delete"]
    assert (len(rig.templates()), len(set(before) & set(rig.templates()))) == (8, 4)


def test_clusters_leave_each_others_templates_alone(rig):
    ours = rig.templates()
    other = Rig(rig.lab, settings_for(cluster="lab-t" + "x" * 38))
    other.slurm.advertise(other.offers)
    assert len(rig.templates()) == 16
    other.slurm.advertise([])
    assert rig.templates() == ours


@pytest.mark.parametrize(
    "damage", ["delete", "update State=RESUME", "update AvailableFeatures=x ActiveFeatures=x"]
)
def test_a_damaged_template_is_reported_and_repaired(rig, monkeypatch, damage):
    monkeypatch.setattr("nodemanager.schedulers.slurm.adapter._SITE_LIFE_S", 0)
    before = rig.templates()
    verb, *settings = damage.split()
    rig.lab.run("scontrol", verb, f"NodeName={before[0]}", *settings)
    snapshot = rig.slurm.read()
    assert (len(snapshot.partitions), snapshot.nodes) == (1, {})
    rig.slurm.advertise(rig.offers)
    assert (len(rig.slurm.read().partitions), rig.templates()) == (2, before)


def test_too_low_a_max_node_count_is_explained(make_rig):
    rig = make_rig("MaxNodeCount=6", advertise=False)
    with pytest.raises(SchedulerError, match=r"MaxNodeCount=6 .* raise it by at least 2"):
        rig.slurm.advertise(rig.offers)
    assert list(rig.slurm.read().partitions) == [rig.offers[0].key]


def test_templates_change_one_size_at_a_time_when_max_node_count_is_tight(make_rig):
    rig = make_rig("MaxNodeCount=12")
    before = rig.templates()
    rig.slurm.advertise([with_memory(offer, 3000) for offer in rig.offers])
    assert (len(rig.templates()), set(before) & set(rig.templates())) == (8, set())


def test_old_templates_stay_while_new_ones_exceed_max_node_count(make_rig):
    rig = make_rig("MaxNodeCount=9")
    before = rig.templates()
    with pytest.raises(SchedulerError, match="MaxNodeCount=9"):
        rig.slurm.advertise([with_memory(rig.offers[0], 3000), rig.offers[1]])
    assert rig.templates() == before


@pytest.mark.releases
def test_a_job_that_slurm_parked_is_demand_and_is_released_by_a_fitting_template(rig):
    job, held = rig.lab.sbatch("--mem 20G"), rig.lab.sbatch("-H")
    rig.slurm.advertise(rig.offers[:1])
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: rig.lab.job(job, "Reason") == "BadConstraints")
    assert rig.waiting()[job].not_ready is None
    rig.slurm.advertise(rig.offers)
    assert rig.lab.job(job, "PriorityLong") != "0"
    assert rig.lab.job(held, "PriorityLong") == "0"


def boot(rig, name, **keys):
    script = rig.slurm.joining(rig.offers[0], keys).script
    rig.lab.boot(name, f"#!/bin/sh\nset -eu\n{NAME_VARIABLE}={name}\n{script}")
    wait_for(lambda: rig.lab.exit_status(name) is not None)
    return rig.lab.exit_status(name)


def test_the_script_prepares_checks_and_joins(make_rig):
    size = {"cpus": 8, "cores": 4, "memory": "4GiB", "scratch": "1GiB", "gres": {"fpga": 3}, "price": 1}
    rig = make_rig("GresTypes=fpga", settings=settings_for({"big": size}, pool={"whole_cores": True}))
    keys = {
        "before_join": 'mark="it\'s ${UNSET}here"\necho $mark >made',
        "health_check": 'grep -q "it\'s here" made',
    }
    assert boot(rig, "lab-a-0", **keys, conf_server="head:6817; false") == 0
    node = wait_for(lambda: rig.slurm.read_nodes().get("lab-a-0"))
    assert node.drain_state is DrainState.STARTUP
    assert node.machine[:4] == with_memory(rig.offers[0], 4000).machine[:4]
    assert "from head:6817; false" in rig.lab.log("lab-a-0")


@pytest.mark.parametrize("key", ["before_join", "health_check"])
@pytest.mark.parametrize("commands", ["false\ntrue", "false && true", "echo 'unclosed"])
def test_a_failing_step_stops_the_boot(make_rig, key, commands):
    rig = make_rig(settings=settings_for(SIZES), advertise=False)
    assert boot(rig, "lab-a-0", **{key: commands}) != 0
    assert "starting slurmd" not in rig.lab.log("lab-a-0")


def test_notice_drains_a_node_but_keeps_a_terminating_or_external_reason(rig):
    names = [f"lab-a-{index}" for index in range(4)]
    for name in names:
        rig.join(name, undrained=True)
    rig.slurm.apply(
        [
            SetDrainState(names[1], DrainState.IDLE, DrainState.OPEN),
            SetDrainState(names[2], DrainState.TERMINATING, DrainState.OPEN),
        ]
    )
    rig.lab.update_node(names[3], "State=DRAIN", "Reason=mine")
    for name in names:
        rig.lab.run(
            "env", f"{NAME_VARIABLE}={name}", "sh", "-euc", rig.slurm.joining(rig.offers[0], {}).on_notice
        )
    marks = [rig.node(name).drain_state for name in names]
    assert marks == [
        DrainState.INTERRUPTED,
        DrainState.INTERRUPTED,
        DrainState.TERMINATING,
        DrainState.EXTERNAL,
    ]
