"""Parsing, with no Slurm running: three versions' output, and what no version is known to print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemanager.model.demand import JobComponent, TaskGroup
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.snapshot import Condition, DrainState
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.constraints import parse_constraint
from nodemanager.schedulers.slurm.nodes import parse_node
from nodemanager.schedulers.slurm.rows import COLUMNS
from nodemanager.schedulers.slurm.site import parse_licences
from tests.slurm.captured import VERSIONS, capture, job_columns, read_queue

MAIN = frozenset({"main"})
COLUMNS_22 = job_columns(VERSIONS[0])


def component(cpus=1, memory=0, devices=(), nodes=1, **more):
    defaults = {"memory_per_cpu_mib": 0 if memory else 500, "partitions": MAIN, "max_nodes": nodes}
    return JobComponent(Resources(cpus, memory, devices), nodes, **defaults | more)


def features(*alternatives):
    return tuple(frozenset(text.split("&")) for text in alternatives)


SHAPES = {
    "4": [component(2)],
    "6": [component(1, 65536)],
    "7": [component(4, 10256)],
    "8": [component(4, memory_per_cpu_mib=3072)],
    "9": [component(memory_per_cpu_mib=0, all_memory=True, features=features("big"))],
    "10": [component(nodes=4)],
    "11": [component(8, nodes=2)],
    "12": [component(0, max_nodes=100, task_groups=(TaskGroup(100, Resources(1)),), min_cpus=1)],
    "13": [component(0, max_nodes=16, task_groups=(TaskGroup(16, Resources(2)),), min_cpus=2)],
    "14": [component(16, nodes=2)],
    "15": [component(16)],
    "16": [component(devices=gpus(1))],
    "17": [component(devices=gpus(2, "a100"))],
    "18": [component(max_nodes=6, task_groups=(TaskGroup(6, Resources(devices=gpus(1))),), min_cpus=1)],
    "19": [component(0, max_nodes=2, task_groups=(TaskGroup(2, Resources(1, 0, gpus(1))),), min_cpus=1)],
    "20": [component(8, 20480, gpus(2))],
    "21": [component(features=features("instancetype=x"))],
    "22": [component(4, features=features("big", "small"))],
    "23": [component(features=features("a100&big"))],
    "24": [component(features=features("big")), component(nodes=2, features=features("small"))],
    "25": [component(4)],
    "26": [component(4, all_cpus=True)],
    "27": [component(4, partitions=frozenset({"main", "gpu"}))],
    "28": [component(scratch_mib=51200)],
    "32": [component(4, 10240), component(8, 10240)],
    "40": [component(only=frozenset({"n1"}))],
    "41": [component(4, excluded=frozenset({"n2"}))],
    "45": [component(4, 1536)],
    "46": [component(4)],
    "47": [component(4)],
}


def waiting(version=VERSIONS[0], **changes):
    """Return the waiting jobs by id, with some columns of job 5 changed."""
    jobs = job_columns(version) if version != VERSIONS[0] else dict(COLUMNS_22)
    jobs["5"] = jobs["5"] | changes
    return {job.id: job for job in read_queue(version, jobs).waiting}


@pytest.mark.parametrize("version", VERSIONS)
def test_each_kind_of_job_has_its_shape(version):
    jobs = waiting(version)
    assert {number: list(jobs[number].shape) for number in SHAPES} == SHAPES


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_all_versions_give_the_same_demand(version):
    def demand(jobs):  # The captures were made a second apart, and releases spell a GRES differently.
        return {
            number: job._replace(begin_at=round(job.begin_at, -2), shape_key="")
            for number, job in jobs.items()
        }

    assert demand(waiting(version)) == demand(waiting())


def test_jobs_that_more_nodes_would_not_help_say_why():
    assert {job.id: job.not_ready for job in waiting().values() if job.not_ready} == {
        "34": "it depends on another job",
        "35": "it is held",
        "38": "partition off is down",
        "39": "its time limit is above that of partition main",
        "48": "it is held",
    }
    assert {job.id for job in waiting().values() if job.begin_at} == {"36", "49"}


def test_arrays_are_counted_and_limits_become_headroom():
    jobs, headroom = waiting(), read_queue(VERSIONS[0]).headroom
    assert [jobs[number].copies for number in ("29", "30", "31")] == [100, 26, 6]
    assert [headroom[name] for number in ("29", "37") for name, _ in jobs[number].quotas] == [5, 0]
    assert waiting(ArrayTaskID="0-3999999")["5"].copies == 4_000_000


def test_jobs_are_in_the_order_of_priority_then_of_submission():
    assert list(waiting())[-3:] == ["42", "35", "48"]
    assert list(waiting(VERSIONS[2]))[:7] == ["4", "5", "6", "7", "8", "9", "10"]


@pytest.mark.parametrize("version", VERSIONS)
def test_nodes_read_alike(version):
    records = capture(version, "scontrol-show-node")[1].removesuffix("\n").split("NodeName=")[1:]
    nodes = {node.report.name: node for node in (parse_node(text.rstrip("\n"), "lab") for text in records)}
    assert nodes["tbig1"].future
    assert nodes["tbig1"].report.machine[:3] == (Resources(64, 256000, gpus(4, "a100")), 2, 100000)
    reports = [nodes[f"n{index}"].report for index in range(1, 7)]
    reason = "idle | since 12:00 State=X"
    assert [(node.drain_state, node.reason, node.busy, node.down, node.free.cpus) for node in reports] == [
        (DrainState.OPEN, "", True, False, 0),
        (DrainState.OPEN, "", True, False, 1),
        (DrainState.EXTERNAL, reason, True, False, 1),
        (DrainState.EXTERNAL, reason, False, False, 2),
        (DrainState.EXTERNAL, "broken", False, True, 2),
        (DrainState.STARTUP, "", False, False, 2),
    ]


@pytest.mark.parametrize(
    ("state", "notes", "drain_state"),
    [
        ("IDLE+PLANNED+DYNAMIC_NORM", "", DrainState.OPEN),
        ("IDLE+DYNAMIC_NORM", " Reason=nodemanager:idle [root@1]", DrainState.OPEN),
        ("IDLE+DRAIN", "", DrainState.EXTERNAL),
        ("IDLE+DRAIN+DYNAMIC_NORM", " Comment=x Reason=nodemanager:idle", DrainState.STARTUP),
        ("IDLE+DRAIN+DYNAMIC_NORM", " Reason=nodemanager:something new [root@1]", DrainState.RETIRING),
        ("DOWN+DRAIN+DYNAMIC_NORM", "", DrainState.EXTERNAL),
    ],
)
def test_state_flags_become_drain_states(state, notes, drain_state):
    record = capture(VERSIONS[0], "scontrol-show-node")[1].splitlines()[0].removeprefix("NodeName=")
    assert (
        parse_node(record.replace("FUTURE+DYNAMIC_NORM", state) + notes, "lab").report.drain_state
        is drain_state
    )


@pytest.mark.parametrize(
    ("state", "condition"),
    [
        ("IDLE+PLANNED", Condition.NORMAL),
        ("IDLE+MAINTENANCE+RESERVED", Condition.MAINTENANCE),
        ("IDLE+RESERVED", Condition.RESERVED),
        ("IDLE+DRAIN+REBOOT_REQUESTED", Condition.REBOOTING),
        ("IDLE+CLOUD+POWERED_DOWN", Condition.POWER_SAVING),
        ("ASLEEP", Condition.UNKNOWN),
    ],
)
def test_state_flags_become_conditions(state, condition):
    record = capture(VERSIONS[0], "scontrol-show-node")[1].splitlines()[0].removeprefix("NodeName=")
    assert parse_node(record.replace("FUTURE", state), "lab").report.condition is condition


def test_a_job_in_an_unknown_state_keeps_its_node_or_else_waits_and_is_logged_once(caplog):
    jobs = COLUMNS_22 | {number: COLUMNS_22[number] | {"State": "DOZING"} for number in "124"}
    found = read_queue(VERSIONS[0], jobs)
    assert {job.id: job.nodes for job in found.running if job.nodes} == {
        "1": ("n1",),
        "2": ("n2",),
        "3": ("n3",),
    }
    assert [job.not_ready for job in found.waiting if job.id == "4"] == [None]
    assert len([message for message in caplog.messages if "DOZING" in message]) == 1


def test_the_reason_of_a_maintenance_that_has_gone_holds_no_job_back():
    assert waiting(Reason="ReqNodeNotAvail, Reserved for maintenance")["5"].not_ready is None


@pytest.mark.parametrize(
    ("changes", "clause"),
    [
        ({"Reason": "SomethingNew"}, "Slurm gives the reason SomethingNew"),
        ({"Reason": "QOSMaxJobsPerUserLimit"}, "QOSMaxJobsPerUserLimit"),
        ({"Feature": "a*2|b"}, "cannot be modelled: its constraint mixes"),
        ({"Feature": "&".join(f"(a{n}|b{n})" for n in range(40))}, "over 256 alternatives"),
        ({"Feature": "&".join(f"(a{n}|b{n})" for n in range(8)) + "&c" * 400}, "over 10,000 features"),
        ({"Feature": "(" * 1500}, "malformed"),
        ({"MinMemory": "lots"}, "cannot be modelled"),
    ],
)
def test_one_odd_job_says_why_and_leaves_the_rest_as_they_were(changes, clause):
    jobs, plain = waiting(**changes), waiting()
    assert clause in jobs.pop("5").not_ready
    assert jobs == {number: job for number, job in plain.items() if number != "5"}


@given(st.sampled_from(COLUMNS), st.text("0123456789-:,=*%&|[]()GMgpu/ \n", max_size=9))
def test_no_text_in_a_waiting_jobs_row_stops_the_queue(column, text):
    try:
        jobs = waiting(**{column: text})
    except SchedulerError:
        assert column == "State"
    else:
        assert jobs["7"].shape == (component(4, 10256),)


def test_equal_shapes_are_the_same_object():
    first = {job.id: job for job in read_queue(VERSIONS[0], COLUMNS_22).waiting}
    assert first["46"].shape is first["47"].shape


@pytest.mark.parametrize(
    ("text", "every"),
    [
        ("a|b&c", ["a&c", "b&c"]),
        ("a&b|c", ["a&b", "c"]),
        ("a&(b|c)", ["a&b", "a&c"]),
        ("a,[b|c]", ["a&b", "a&c"]),
    ],
)
def test_constraints_are_read_from_left_to_right(text, every):
    assert parse_constraint(text).every == features(*every)


def test_lists_of_hosts_and_of_devices():
    assert values.hosts("a[08-10,7]x[1-2],b-1")[::2] == ("a08x1", "a09x1", "a10x1", "a7x1", "b-1")
    assert values.devices("gpu:a100:2(S:0-1,3),gpu:1,mps:1K") == (("gpu", 3), ("gpu:a100", 2), ("mps", 1024))
    assert values.devices("cpu=8,gres/gpu:2080ti=1") == gpus(1, "2080ti")


@pytest.mark.parametrize(
    ("columns", "waits"),
    [({"State": "EXPEDITING"}, True), ({"State": "GIVEN_UP", "StartTime": "9", "EndTime": "9"}, False)],
)
def test_a_job_without_nodes_waits_unless_it_has_ended(columns, waits):
    found = read_queue(VERSIONS[0], COLUMNS_22 | {"4": COLUMNS_22["4"] | columns})
    assert ("4" in [job.id for job in found.waiting if not job.not_ready]) == waits


def test_the_lines_of_a_hierarchical_licence_are_added_up():
    lines = [f"LicenseName=power Total=5 Used=1 Free=4 Reserved=0 Remote=no Nodes=r{n}" for n in (1, 2)]
    assert parse_licences("\n".join(lines)) == {"power": 10}


@given(st.sets(st.integers(0, 40)))
def test_tasks_are_taken_out_of_a_range(indices):
    tasks = {1, *range(4, 21, 2), *range(30, 34)}
    rest = values.tasks_without("1,4-20:2,30-33", sorted(indices))
    assert set(map(int, values.hosts(f"[{rest}]") if rest else ())) == tasks - indices
