"""Our features on waiting jobs, against real Slurm: what they do, and that the owner's part survives."""

import pytest

from nodemanager.model.snapshot import DrainState, SetDrainState, Steering
from nodemanager.schedulers.slurm.steering import split
from tests.slurm.rig import Rig, record_calls, settings_for

SIZES = {
    "small": {"cpus": 2, "memory": "4GiB", "price": 1, "spot_price": 0.3, "features": ["a"]},
    "large": {"cpus": 4, "memory": "8GiB", "price": 2, "spot_price": 0.6, "features": ["b"]},
}
POOL = {"cloud": "site", "sizes": SIZES, "steer_jobs": True, "features": ["c"], "max_job_nodes": 4}
SETTINGS = settings_for(pools={market: {**POOL, "markets": [market]} for market in ("spot", "on_demand")})
SPOT_SMALL, SPOT_LARGE, SMALL, LARGE = range(4)
TO_SMALL = Steering(frozenset({"small"}), spot=False)
TO_SPOT = Steering(frozenset({"small", "large"}), spot=True)
ADDED = "(nodemanager=lab)&(instancetype=small)&(market=on_demand)"
on_slurm = pytest.mark.slurm


@pytest.fixture
def rig(make_rig):
    return make_rig(settings=SETTINGS)


def steer(rig, jobs):
    rig.slurm.read()
    rig.slurm.steer(jobs)
    return rig.slurm.read().steered


def bring_up(rig, name, offer):
    rig.join(name, offer)
    rig.slurm.apply([SetDrainState(name, DrainState.OPEN, DrainState.STARTUP)])


def constraints(rig):
    lines = rig.lab.run("squeue", "-h", "-r", "-t", "PENDING", "-o", "%i %f").splitlines()
    return dict(line.replace("(null)", "").split(" ") for line in lines)


@pytest.mark.parametrize(
    ("constraint", "own", "steering"),
    [
        ("(null)", "", None),
        (ADDED, "", TO_SMALL),
        (f"a|b&{ADDED}", "a|b", TO_SMALL),
        (f"a&{ADDED}&c", "a&c", TO_SMALL),
        (f"{ADDED},c", "c", TO_SMALL),
        ("fast&(nodemanager=lab)", "fast", Steering()),
        ("(nodemanager=lab)&(instancetype=large|instancetype=small)&(market=spot)", "", TO_SPOT),
        ("(instancetype=small)&(market=spot)", "(instancetype=small)&(market=spot)", None),
        ("nodemanager=lab&market=spot", "nodemanager=lab&market=spot", None),
        ("(nodemanager=other)&(market=spot)", "(nodemanager=other)&(market=spot)", None),
        ("a|(nodemanager=lab)", "a|(nodemanager=lab)", None),
    ],
)
def test_our_part_of_a_constraint_is_known_by_its_form(constraint, own, steering):
    assert split(constraint, "lab") == (own, steering)


@on_slurm
@pytest.mark.releases
def test_a_steered_job_passes_cheaper_nodes_and_its_own_constraint_keeps_its_meaning(rig):
    owns = ["", "a|b", "b|a", "[a|b]", "(a|b)&c", "c&b|a"]
    jobs = [rig.lab.sbatch(f"-C '{own}'" if own else "", "true") for own in owns]
    unsuited = rig.lab.sbatch("-C 'b|b'", "true")
    before = rig.waiting()
    assert steer(rig, dict.fromkeys(before, TO_SMALL)) == dict.fromkeys(before, TO_SMALL)
    assert [job.shape for job in rig.waiting().values()] == [job.shape for job in before.values()]
    bring_up(rig, "lab-a-0", SPOT_SMALL)
    bring_up(rig, "lab-b-0", SPOT_LARGE)
    bring_up(rig, "lab-c-0", LARGE)
    rig.lab.wait_job(rig.lab.sbatch("", "true"), "COMPLETED")
    assert len(constraints(rig)) == len(before)
    bring_up(rig, "lab-d-0", SMALL)
    for job in jobs:
        rig.lab.wait_job(job, "COMPLETED")
        assert rig.lab.job(job, "NodeList") == "lab-d-0"
    assert rig.lab.job(unsuited) == "PENDING"


@on_slurm
@pytest.mark.releases
def test_a_choice_of_sizes_does_not_widen_the_owners_constraint(rig):
    unsuited = [rig.lab.sbatch(f"-C '{own}'", "true") for own in ("a", "[a|a]", "a&c", "(a|a)&c")]
    suited = rig.lab.sbatch("-C '[a|b]'", "true")
    steer(rig, dict.fromkeys(rig.waiting(), TO_SPOT))
    bring_up(rig, "lab-a-0", SMALL)
    bring_up(rig, "lab-b-0", SPOT_LARGE)
    rig.lab.wait_job(suited, "COMPLETED")
    assert rig.lab.job(suited, "NodeList") == "lab-b-0" and sorted(constraints(rig)) == unsuited


@on_slurm
def test_a_constraint_with_a_count_is_left_alone(rig):
    job = rig.lab.sbatch("-N2 -C 'a*2'")
    assert not rig.waiting()[job].steerable
    assert steer(rig, {job: TO_SMALL}) == {} and constraints(rig) == {job: "a*2"}


@on_slurm
@pytest.mark.releases
def test_another_daemon_gives_every_job_its_own_constraint_back(rig):
    for options in ("", "-C 'a|b'", "-N2 -C '[a|b]'", "-a 1-3 -C c", "-a 1-9:4%1", "-H", "-C a : -C b"):
        rig.lab.sbatch(options)
    before, waiting = constraints(rig), rig.waiting()
    steer(rig, dict.fromkeys(waiting, TO_SMALL))
    assert steer(rig, dict.fromkeys(waiting, TO_SPOT)) == dict.fromkeys(waiting, TO_SPOT)
    assert all("market=spot" in each for each in constraints(rig).values())
    assert rig.waiting().keys() == waiting.keys(), "no array was split"
    assert steer(Rig(rig.lab, SETTINGS), {}) == {}
    assert constraints(rig) == before


@on_slurm
@pytest.mark.releases
@pytest.mark.parametrize(
    ("edit", "own"),
    [
        ("c", "c"),
        (f"a|b&{ADDED}&c", "a|b&c"),
        (f"a|b&{ADDED}".replace("on_demand", "spot"), "a|b&(market=spot)"),
    ],
    ids=["replaced", "extended", "our market changed"],
)
def test_an_owners_edit_survives_even_if_no_poll_has_seen_it(rig, edit, own):
    job = rig.lab.sbatch("-C 'a|b'")
    steer(rig, {job: TO_SMALL})
    rig.lab.run("scontrol", "update", f"JobId={job}", f"Features={edit}")
    rig.slurm.steer({job: TO_SMALL._replace(sizes=frozenset({"large"}))})
    assert split(constraints(rig)[job], "lab").own == own
    steer(rig, {})
    assert constraints(rig) == {job: own}


@on_slurm
@pytest.mark.releases
def test_an_edit_of_one_task_survives_changes_to_its_array(rig):
    array = rig.lab.sbatch("-a 1-5 -C c")
    steer(rig, {array: TO_SPOT})
    rig.lab.run("scontrol", "update", f"JobId={array}_3", "Features=a")
    rig.slurm.steer({array: TO_SMALL})
    assert constraints(rig)[f"{array}_3"] == f"a&{ADDED}"
    rig.slurm.read()
    rig.slurm.steer({})
    assert list(dict(sorted(constraints(rig).items())).values()) == ["c", "c", "a", "c", "c"]


@on_slurm
@pytest.mark.releases
def test_steering_two_tasks_leaves_those_between_them_alone(rig):
    array = rig.lab.sbatch("-a 1-6 -C c")
    for task, own in ((1, "b"), (3, "a"), (5, "b")):
        rig.lab.run("scontrol", "update", f"JobId={array}_{task}", f"Features={own}")
    before, tasks = constraints(rig), (f"{array}_1", f"{array}_5")
    steer(rig, dict.fromkeys(tasks, TO_SMALL))
    assert constraints(rig) == before | dict.fromkeys(tasks, f"b&{ADDED}")


@on_slurm
@pytest.mark.releases
def test_an_array_with_a_held_task_in_its_middle_is_not_split_into_a_record_for_each(rig):
    array = rig.lab.sbatch("-a 1-99:2")
    rig.lab.run("scontrol", "hold", f"{array}_51")
    assert steer(rig, {array: TO_SMALL}) == {array: TO_SMALL}
    assert len(set(rig.lab.run("squeue", "-h", "-r", "-O", "JobID").split())) == 2


@on_slurm
def test_an_owner_may_change_our_market_back_to_one_that_we_chose_earlier(rig):
    job, to_spot = rig.lab.sbatch("-C c"), TO_SMALL._replace(spot=True)
    steer(rig, {job: TO_SMALL})
    steer(rig, {job: to_spot})
    rig.lab.run("scontrol", "update", f"JobId={job}", f"Features=c&{ADDED}")
    steer(rig, {job: to_spot})
    assert constraints(rig) == {job: "c&(market=on_demand)"}


@on_slurm
@pytest.mark.releases
def test_a_job_that_has_started_or_left_is_no_error_and_like_jobs_share_a_command(rig, monkeypatch, tmp_path):
    started, cancelled, *others = (rig.lab.sbatch("-c2") for _ in range(6))
    rig.slurm.read()
    bring_up(rig, "lab-a-0", SPOT_SMALL)
    rig.lab.wait_job(started)
    rig.lab.run("scancel", cancelled)
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.steer(dict.fromkeys((started, cancelled, *others), TO_SMALL))
    assert [call.split()[0] for call in calls()] == ["squeue", "scontrol"]
    assert constraints(rig) == dict.fromkeys(others, ADDED)


@on_slurm
@pytest.mark.releases
def test_jobs_are_alike_whether_they_wait_run_or_have_ended(rig):
    requests = ["", "-c2", "-N2", "-n3", "--mem=300", "--mem-per-cpu=200", "--exclusive -t5", "-N2 -n4 -t9"]
    jobs = [rig.lab.sbatch(options, "sleep 1") for options in requests]
    waiting = {job.id: (job.shape_key, job.time_limit) for job in rig.slurm.read().waiting}
    assert len(set(waiting.values())) == len(requests)
    bring_up(rig, "lab-a-0", LARGE)
    bring_up(rig, "lab-a-1", LARGE)
    for job in jobs:
        rig.lab.wait_job(job, "COMPLETED")
    assert {job.id: (job.shape_key, job.time_limit) for job in rig.slurm.read().ended} == waiting
