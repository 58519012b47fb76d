"""Arrays whose waiting tasks differ, which squeue merges into one row."""

import pytest

from nodemanager.model.snapshot import SetDown
from nodemanager.schedulers.slurm import jobs
from nodemanager.schedulers.slurm.commands import Commands
from tests.slurm.rig import Rig, bought, record_calls, served
from tests.support.slurm_lab import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.releases("26.05", "22.05")]


def test_a_held_task_holds_back_no_other(rig):
    array = rig.lab.sbatch("-a 1-20")
    assert served(rig) == (20, set())
    rig.lab.run("scontrol", "hold", f"{array}_7")
    assert served(rig) == (19, {"it is held"})
    assert {name: job.copies for name, job in rig.waiting().items()} == {array: 19, f"{array}_7": 1}
    rig.lab.run("scontrol", "release", f"{array}_7")
    assert served(rig) == (20, set())
    rig.lab.run("scancel", f"{array}_7")
    assert served(rig) == (19, set())


def test_one_released_task_of_a_held_array_gets_a_node(rig):
    array = rig.lab.sbatch("-a 1-20%5 -H")
    rig.lab.run("scontrol", "release", f"{array}_20")
    assert served(rig) == (1, {"it is held"})


def test_a_task_that_was_given_more_memory_gets_a_size_that_has_it(rig):
    array = rig.lab.sbatch("-a 1-3 -c2 --mem 1G")
    rig.lab.run("scontrol", "update", f"JobId={array}_2", "MinMemoryNode=20000")
    assert "Standard_NC.8" in bought(Rig(rig.lab))


def test_a_task_whose_vm_was_lost_is_demand_again_at_once(rig):
    array = rig.lab.sbatch("-a 1-3 -c2")
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: rig.slurm.read().running)
    rig.lab.kill_node("lab-a-0")
    rig.slurm.apply([SetDown("lab-a-0")])
    wait_for(lambda: served(rig) == (3, set()), f"task {array}_1 to skip its requeue delay", timeout=30)


def test_an_array_of_like_tasks_costs_a_quiet_poll_nothing(rig, monkeypatch, tmp_path):
    rig.lab.sbatch("-a 1-1000 -H")
    rig.slurm.read()
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.read()
    assert sum(call.startswith("squeue") for call in calls()) == 1


def test_an_array_is_annotated_although_some_of_its_tasks_have_ended(rig):
    array = rig.lab.sbatch("-a 1-4%1", '[ "$SLURM_ARRAY_TASK_ID" = 1 ] || sleep 3600')
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: rig.lab.job(f"{array}_2") == "RUNNING")
    jobs.annotate(Commands(20), {array: "throttled"})
    assert rig.lab.job(f"{array}_4", "admin_comment") == "nodemanager: throttled"
