"""What the adapter makes of real queues."""

import os

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.wishlist import JobNote, Verdict
from tests.slurm.rig import record_calls, served, shim
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm


def test_a_users_text_forges_no_job_and_changes_no_other(rig):
    victim = rig.lab.sbatch("-c2 --mem 1000")
    record = rig.lab.run("scontrol", "-o", "show", "job", victim).replace("MinMemoryNode", "MinMemoryCPU")
    record = record.replace("ExcNodeList=(null)", "ExcNodeList=x[1-9]")
    text = os.fsdecode(b"\xff") + f"\x1f\x1e|\n999|PENDING\n{record}"[:1000]
    for option in ("--job-name", "--comment", "--account"):
        rig.lab.run("sbatch", "-o/dev/null", f"{option}={text}", "--wrap=true", user="nobody")
    jobs = rig.waiting()
    assert list(jobs) == ["1", "2", "3", "4"]
    assert jobs[victim].shape[0].per_node == Resources(2, 1000)
    assert {job.not_ready for job in jobs.values()} == {None}
    assert jobs["2"].shape == jobs["3"].shape == jobs["4"].shape != jobs[victim].shape


def test_a_field_that_squeue_does_not_know_is_an_error(rig, monkeypatch, tmp_path):
    shim(monkeypatch, tmp_path, "squeue", '"$REAL" $(echo "$@" | sed s/MinCpus/Unheard/)')
    with pytest.raises(SchedulerError, match="does not know the field Unheard"):
        rig.slurm.read()


@pytest.mark.releases
def test_memory_is_told_apart_where_squeue_shows_no_difference(rig):
    per_node, per_cpu = rig.lab.sbatch("--mem 1G"), rig.lab.sbatch("--mem-per-cpu 1G")
    parts = {number: job.shape[0] for number, job in rig.waiting().items()}
    assert (parts[per_node].per_node.memory_mib, parts[per_node].memory_per_cpu_mib) == (1024, 0)
    assert (parts[per_cpu].per_node.memory_mib, parts[per_cpu].memory_per_cpu_mib) == (0, 1024)


@pytest.mark.releases
def test_tasks_per_gpu_ask_for_gpus_that_squeue_does_not_show(rig):
    job = rig.lab.sbatch("-N1 -n4 --ntasks-per-gpu=2")
    assert rig.waiting()[job].shape[0].per_node == Resources(4, 0, gpus(2))


def test_a_job_that_is_changed_is_read_again(rig):
    job = rig.lab.sbatch("--mem 1G")
    rig.slurm.read()
    rig.lab.run("scontrol", "update", f"JobId={job}", "MinMemoryNode=2000")
    assert rig.waiting()[job].shape[0].per_node.memory_mib == 2000


def test_jobs_that_would_not_survive_a_reclaimed_vm_are_non_preemptible(rig):
    rig.lab.run(
        "scontrol", "create", "NodeName=spot", "Feature=market=spot", "RealMemory=999", "State=FUTURE"
    )
    for options in ("", "--no-requeue", "--no-requeue -C market=spot"):
        rig.lab.sbatch(options)
    rig.lab.popen("srun", "--quiet", "true")
    wait_for(lambda: len(rig.waiting()) == 4)
    assert [job.shape[0].non_preemptible for job in rig.waiting().values()] == [False, True, False, True]


def test_a_dependent_job_becomes_demand_when_its_dependency_ends(rig):
    first = rig.lab.sbatch("-H")
    second = rig.lab.sbatch(f"-d afterany:{first}")
    assert served(rig) == (0, {"it is held", "it depends on another job"})
    rig.lab.run("scancel", first)
    wait_for(lambda: rig.waiting()[second].not_ready is None)


def test_partitions_order_jobs_and_bound_them(make_rig):
    rig = make_rig(
        "PartitionName=main Nodes=ALL Default=YES",
        "PartitionName=urgent Nodes=ALL PriorityTier=9 MaxNodes=2 MaxTime=10 DefCpuPerGPU=3 DefMemPerGPU=700",
        "PartitionName=off Nodes=ALL State=DOWN",
    )
    lines = [
        "",
        "-p urgent -N3",
        "-p urgent -n12",
        "-p urgent -t 20",
        "-p urgent,main,off -t 20",
        "-p urgent -G1",
    ]
    plain, wide, tasks, long, either, gpu = (rig.lab.sbatch(line) for line in lines)
    jobs = rig.waiting()
    assert list(jobs) == [wide, tasks, long, gpu, plain, either]
    assert jobs[wide].not_ready == "partition urgent allows a job 2 nodes at most"
    assert jobs[long].not_ready == "its time limit is above that of partition urgent"
    assert (jobs[tasks].not_ready, jobs[tasks].shape[0].max_nodes) == (None, 2)
    assert (jobs[either].not_ready, jobs[either].shape[0].partitions) == (None, {"main"})
    assert jobs[gpu].shape[0].per_node == Resources(3, 700, gpus(1))


def test_running_tasks_count_toward_an_arrays_throttle(rig):
    rig.lab.sbatch("-a 1-40%3")
    assert served(rig) == (3, {"it would exceed the % throttle of array 1"})
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: len(rig.slurm.read().running) == 2)
    assert served(rig)[0] == 1
    assert {job.id for job in rig.slurm.read().running} == {"1_1", "1_2"}


def test_licences_cap_demand(make_rig):
    rig = make_rig("Licenses=matlab:5")
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(rig.lab.sbatch("-c2 -L matlab"))
    rig.lab.sbatch("-a 1-9 -L matlab:2")
    assert served(rig) == (2, {"it would exceed the limit of 5 on licence matlab"})


@pytest.mark.releases
def test_owners_see_why_their_jobs_wait(rig):
    plain, array, ended = rig.lab.sbatch(user="nobody"), rig.lab.sbatch("-a 1-3"), rig.lab.sbatch()
    rig.lab.run("scancel", ended)

    def annotate(texts):
        rig.slurm.annotate({job: JobNote(Verdict.BLOCKED, "", text) for job, text in texts.items()})

    annotate({"99": "gone", ended: "gone", plain: 'it waits; "x=y"\nz', array: "gone"})
    assert 'AdminComment=nodemanager: it waits; "x=y" z' in rig.lab.run(
        "scontrol", "show", "job", plain, user="nobody"
    )
    assert rig.lab.job(array, "admin_comment") == "nodemanager: gone"
    annotate({plain: ""})
    assert "nodemanager" not in rig.lab.job(plain, "admin_comment")


def notes(*jobs):
    return {job: JobNote(Verdict.BLOCKED, "", f"reason {job}") for job in jobs}


def test_a_job_that_its_partition_bars_gets_its_comment_and_so_do_those_behind_it(make_rig):
    partitions = "PartitionName=main Nodes=ALL Default=YES", "PartitionName=staff Nodes=ALL"
    rig = make_rig(*partitions, "EnforcePartLimits=ALL")
    jobs = rig.lab.sbatch("-p staff", user="nobody"), rig.lab.sbatch()
    rig.lab.run("scontrol", "update", "PartitionName=staff", "AllowGroups=root")
    rig.slurm.annotate(notes(*jobs))
    assert [rig.lab.job(job, "admin_comment") for job in jobs] == [f"nodemanager: reason {j}" for j in jobs]


def test_any_other_refusal_is_reported_once_the_jobs_behind_have_their_comments(rig, monkeypatch, tmp_path):
    refused, behind = rig.lab.sbatch(), rig.lab.sbatch()
    refuse = f'[ "$2" != JobId={refused} ] || {{ echo "No for job {refused}" >&2; exit 1; }}'
    shim(monkeypatch, tmp_path, "scontrol", f'{refuse}; exec "$REAL" "$@"')
    with pytest.raises(SchedulerError, match=f"No for job {refused}"):
        rig.slurm.annotate(notes(refused, behind))
    assert rig.lab.job(behind, "admin_comment") == f"nodemanager: reason {behind}"


def test_comments_are_given_up_at_once_while_the_controller_is_down(make_rig, monkeypatch, tmp_path):
    rig = make_rig("MessageTimeout=2")
    rig.lab.stop_controller()
    calls = record_calls(monkeypatch, tmp_path)
    with pytest.raises(SchedulerError):
        rig.slurm.annotate(notes("1", "2", "3"))
    assert sum("update" in call for call in calls()) == 1


def test_a_job_with_no_time_limit_has_none_once_backfill_has_started_it(make_rig):
    rig = make_rig("SchedulerParameters=bf_interval=1")
    rig.join("lab-a-0", undrained=True)
    rig.lab.sbatch("-c2 -C instancetype=Standard_NC.8 -N2")  # Keeps the main pass from going further.
    rig.lab.wait_job(rig.lab.sbatch())
    assert [job.time_limit for job in rig.slurm.read().running] == [None]


@pytest.mark.releases
def test_a_job_that_a_broken_node_got_held_is_told_the_cause_and_the_cure(make_rig):
    rig = make_rig("Prolog=/bin/false")
    job = rig.lab.sbatch()
    rig.join("lab-a-0", undrained=True)
    wait_for(lambda: rig.lab.job(job, "PriorityLong") == "0" and job in rig.waiting(), timeout=30)
    wait_for(lambda: f"`scontrol release {job}`" in rig.waiting()[job].not_ready, timeout=10)
    assert "failed to start on a node" in rig.waiting()[job].not_ready


@pytest.mark.releases
def test_fields_are_not_read_from_a_jobs_name_comment_or_paths(rig):
    text = " JobState=RUNNING NtasksPerTRES=1 ArrayTaskThrottle=1 SubmitTime=1 ExcNodeList=x NumNodes=9 "
    plain = rig.lab.sbatch("-a 1-3")
    for option in ("--job-name", "--comment", "--chdir", "--error"):
        rig.lab.run("sbatch", "-a1-3", "-o/dev/null", f"{option}=/{text}", "--wrap=true")
    jobs = rig.waiting()
    assert len(jobs) == 5
    assert {(job.shape, job.quotas, job.not_ready) for job in jobs.values()} == {
        (jobs[plain].shape, (), None)
    }
