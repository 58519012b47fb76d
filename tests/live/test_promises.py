"""Promises 9, 10 and 12, the budget and `make_room_after`, under what administrators really do to Slurm."""

import pytest

pytestmark = pytest.mark.slurm


def problems(live):
    return {each["kind"]: each for each in live.cli("status", "--json").json["problems"]}


def reserve(live, *settings):
    live.lab.run("scontrol", "create", "reservation", "ReservationName=r", "Users=root", *settings)


def end_reservation(live):
    live.lab.run("scontrol", "delete", "ReservationName=r")


def test_a_reconfigure_leaks_no_vm_and_a_suspended_job_keeps_its_node(make_live):
    live = make_live(policy={"max_unused": 5}).start()
    ending, suspended = live.submit("-c2"), live.submit("-c2")
    node = live.wait_running(ending)
    live.wait_running(suspended)
    live.lab.run("scontrol", "reconfigure")
    live.wait(lambda: set(live.states().values()) == {"allocated"}, "the nodes to register again")
    live.lab.run("scontrol", "suspend", suspended)
    live.complete(ending)
    live.wait_gone(node)
    live.wait_polls(5)
    assert len(live.cloud.alive) == 1
    live.lab.run("scontrol", "resume", suspended)
    live.complete(suspended)
    live.wait_empty()


def test_under_maintenance_the_vm_goes_first_and_its_node_later(live):
    live.start()
    node = live.wait_running(job := live.submit())
    reserve(live, "StartTime=now", "Duration=60", "Flags=MAINT,IGNORE_JOBS", f"Nodes={node}")
    live.wait(lambda: "MAINT" in live.lab.run("scontrol", "show", "node", node), "Slurm to show it")
    live.complete(job)
    live.wait(lambda: not live.cloud.alive, "the VM to go")
    live.wait(lambda: live.cli("status", "--json").json["price_per_hour"] == 0, "it to stop counting")
    assert list(live.lab.nodes()) == [node]
    assert not problems(live)
    end_reservation(live)
    live.wait_empty()


def test_a_reserved_node_is_kept_and_stops_counting_once_its_vm_is_gone(make_live):
    live = make_live(limits={"max_nodes": 1}, policy={"max_unused": 3}).start()
    node = live.wait_running(job := live.submit())
    reserve(live, "StartTime=now", "Duration=60", "Flags=IGNORE_JOBS", f"Nodes={node}")
    # 26.05 marks the node only at its next pass over the reservations.
    live.wait(lambda: "RESERVED" in live.lab.run("scontrol", "show", "node", node), "Slurm to show it")
    live.complete(job)
    live.wait(lambda: "node_reserved" in problems(live), "status to show it")
    live.wait_polls(8)
    assert not live.cloud.terminated
    live.cloud.vanish(node)
    job = live.submit()
    assert live.wait_running(job) != node
    live.complete(job)
    end_reservation(live)
    live.wait_empty()


@pytest.mark.releases("22.05")
def test_a_floating_reservation_keeps_no_vm(live):
    """This release shows the node as RESERVED at once. 26.05 does so only later."""
    node = live.start().wait_running(job := live.submit("-t5"))
    reserve(live, "StartTime=now+30minutes", "Duration=60", "Flags=TIME_FLOAT,IGNORE_JOBS", f"Nodes={node}")
    live.complete(job)
    live.wait(lambda: not live.cloud.alive, "the VM to go")
    assert "reserved" in live.states()[node]


@pytest.mark.releases
def test_a_node_that_slurm_has_powered_down_goes_and_the_next_one_works(make_live):
    programs = ("SuspendProgram=/bin/true", "ResumeProgram=/bin/true")
    live = make_live(*programs, "SuspendTime=3600", "SuspendTimeout=2", policy={"idle_grace": 8}).start()
    for _ in range(2):
        node = live.wait_running(job := live.submit(), timeout=40)
        live.complete(job)
        live.lab.update_node(node, "State=POWER_DOWN")
        live.wait_empty()
    assert len(live.cloud.launched) == 2


def test_a_node_that_is_set_to_future_is_not_left_behind(make_live):
    live = make_live(policy={"idle_grace": 60, "max_unused": 5, "boot_timeout": 15}).start()
    node = live.wait_running(job := live.submit())
    live.complete(job)
    live.wait_idle(1)
    live.lab.update_node(node, "State=FUTURE")
    live.wait(lambda: not live.cloud.alive and node not in live.templates(), "the VM and its node to go")


def test_a_job_that_never_starts_is_shown_as_stuck_and_buys_no_more(make_live):
    schedulers_off = "SchedulerParameters=sched_interval=-1,bf_interval=-1,defer"
    live = make_live(schedulers_off, policy={"claim_timeout": 10}).start()
    job = live.submit()
    live.wait(lambda: "job_stuck" in problems(live), "status to show the job")
    assert f"job {job}" in problems(live)["job_stuck"]["message"]
    live.wait(lambda: not live.cloud.alive, "its VMs to go")
    live.wait_polls(3)
    assert len(live.cloud.launched) <= 2
    assert live.lab.job(job) == "PENDING"


def test_the_first_job_gets_the_place_of_the_node_that_is_free_soonest(make_live):
    live = make_live(limits={"max_nodes": 2}, policy={"make_room_after": 3}).start()
    soon, late = live.submit("-c2 -t 10"), live.submit("-c2 -t 60")
    node = live.wait_running(soon)
    live.wait_running(late)
    first = live.submit("-c8 -t 10")
    behind = [live.submit("-c2 -t 5") for _ in range(3)]
    live.wait(lambda: "drain" in live.states()[node], "the drain")
    assert sum("drain" in state for state in live.states().values()) == 1
    live.complete(soon)
    live.wait_running(first)
    assert set(live.jobs(*behind).values()) == {"PENDING"}
    live.complete(late, first)


def test_a_node_takes_no_job_that_the_budget_would_not_pay_for(make_live):
    live = make_live(limits={"budget": 0.15}).start()
    first, second = live.submit("-c2 -t 60"), live.submit("-c2 -t 120 --hold")
    node = live.wait_running(first)
    live.lab.run("scontrol", "release", second)
    live.wait(lambda: "drain" in live.states()[node], "the drain")
    live.complete(first)
    live.wait_empty()
    assert live.lab.job(second) == "PENDING"
    assert problems(live)["jobs_blocked"]["setting"] == "limits.budget"
