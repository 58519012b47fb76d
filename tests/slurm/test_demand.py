"""What the adapter makes of real queues, and of real limits in slurmdbd."""

import os

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.wishlist import JobNote, Verdict
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from tests.slurm.rig import Rig, record_calls, shim
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm


def served(rig):
    """Return for how many waiting jobs nodes would be bought, and why not for the others."""
    snapshot = rig.slurm.read()
    situation = PlanInput(OfferIndex(rig.settings, rig.offers), snapshot.waiting, headroom=snapshot.headroom)
    results = plan(situation).results
    others = {each.verdict.reason for each in results if each.verdict.kind is not Verdict.BOOTING}
    return sum(each.copies for each in results if each.verdict.kind is Verdict.BOOTING), others


@pytest.mark.releases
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
def test_a_job_that_excludes_other_users_avoids_their_nodes(rig):
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(rig.lab.sbatch())
    job = rig.lab.sbatch("--exclusive=user", user="nobody")
    assert rig.waiting()[job].shape[0].excluded == {"lab-a-0"}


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


LIMITS = [
    # What sacctmgr is told, the options of 30 tasks, how many may run, and the limit on the rest.
    (["modify user games set MaxJobs=10"], "", 10, "10 running jobs on user games in account lab"),
    (["modify account science set MaxJobs=4"], "", 4, "4 running jobs on user games in account lab"),
    (["modify account science set GrpTRES=cpu=7"], "-c2", 3, "7 CPUs on account science"),
    (["modify account lab set GrpTRES=mem=5G"], "--mem 1G", 5, "5120 MiB of memory on account lab"),
    (["modify qos own set MaxJobsPerUser=3"], "", 3, "3 running jobs for user games in QOS own"),
    (["modify qos own set MaxTRESPerUser=gres/gpu=4"], "-G2", 2, "4 GPUs for user games in QOS own"),
    (["modify qos own set MaxTRESPerAccount=cpu=6"], "-n3", 2, "6 CPUs for account lab in QOS own"),
    (
        ["modify qos own set GrpJobs=6", "modify account lab set GrpJobs=2"],
        "",
        6,
        "6 running jobs in QOS own",
    ),
    (["modify qos part set GrpJobs=5", "modify qos own set GrpJobs=2"], "", 5, "5 running jobs in QOS part"),
    (
        ["modify qos part set GrpJobs=2", "modify qos own set GrpJobs=5 Flags=OverPartQOS"],
        *("", 5, "5 running jobs in QOS own"),
    ),
]
NO_LIMITS = [
    "modify user games set MaxJobs=-1 MaxTRES=cpu=-1",
    "modify account science,lab set MaxJobs=-1 GrpJobs=-1 GrpTRES=cpu=-1,mem=-1",
    "modify qos own,part set GrpJobs=-1 MaxJobsPerUser=-1 MaxTRESPerUser=gres/gpu=-1",
    "modify qos own set MaxTRESPerAccount=cpu=-1",
]


def test_we_buy_for_as_many_jobs_as_slurms_limits_then_let_run(make_rig, subtests):
    rig = make_rig(accounting=True)
    lab = rig.lab

    def tell(*commands):
        for command in commands:
            lab.run("sacctmgr", "-i", *command.split(), check=False)

    tell("add qos own,part", "add account science", "add account lab parent=science")
    tell("add user games account=lab qos=own defaultqos=own")
    wait_for(lambda: "UserName=games" in lab.run("scontrol", "show", "assoc_mgr"))
    lab.run("scontrol", "update", "PartitionName=main", "QoS=part")
    lab.add_node("big", "CPUs=64 Gres=gpu:16 State=DRAIN", memory_mib=64000)
    for commands, options, allowed, limit in LIMITS:
        with subtests.test(limit):
            lab.run("scancel", "--user=games")
            wait_for(lambda: not lab.run("squeue", "-h"))
            lab.update_node("big", "State=DRAIN", "Reason=wait")
            tell(*NO_LIMITS, *commands)
            lab.sbatch(f"-a 1-30 {options}", user="games")
            why = {f"it would exceed the limit of {limit}"}
            wait_for(lambda expected=(allowed, why): served(Rig(lab)) == expected, limit, timeout=30)
            lab.update_node("big", "State=IDLE")
            reason = wait_for(
                lambda: [r for r in lab.run("squeue", "-ho%r").split() if "Max" in r or "Grp" in r]
            )
            fresh = Rig(lab)
            assert (len(fresh.slurm.read().running), served(fresh)) == (allowed, (0, why)), reason

    tell(*NO_LIMITS, "modify user games set MaxTRES=cpu=4")
    job = lab.sbatch("-c8", user="games")
    wait_for(
        lambda: "alone exceeds the limit of 4 CPUs for one job" in (Rig(lab).waiting()[job].not_ready or "")
    )


def test_a_job_with_no_time_limit_has_none_once_backfill_has_started_it(make_rig):
    rig = make_rig("SchedulerParameters=bf_interval=1")
    rig.join("lab-a-0", undrained=True)
    rig.lab.sbatch("-c2 -C instancetype=Standard_NC.8 -N2")  # Keeps the main pass from going further.
    rig.lab.wait_job(rig.lab.sbatch())
    assert [job.time_limit for job in rig.slurm.read().running] == [None]
