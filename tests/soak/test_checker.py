"""Each check fails on made-up records that break its promise, and passes on their nearest lawful kin."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.soak import checker, timeline
from tests.soak.records import Attempt, Command, Job, Node, Promised, Records, Sample, Vm

PROMISED = Promised(
    max_nodes=3,
    max_price_per_hour=1.0,
    pool_max_nodes={"cpu": 2},
    max_unused=30,
    boot_timeout=60,
    claim_timeout=15,
    slack=20,
)
IDLE = ["IDLE", "DYNAMIC_NORM"]
DRAINED = Node([*IDLE, "DRAIN"], "admin")
END = 400


class Story:
    """A sample a second. VM n-0 is launched at 10, joins at 15, and runs job 1 from 20 to 40."""

    def __init__(self, gone=50, problems=("something",)):
        self.vm = Vm("n-0", "cpu", 2, 0.1, 10, gone, [])
        samples = [Sample(at, {}, [], list(problems)) for at in range(END)]
        attempts = [
            Attempt("1", "COMPLETED", ["n-0"], 20, 40),
            Attempt("9", "COMPLETED", ["other"], END - 6, END - 5),
        ]
        self.records = Records(PROMISED, samples, [self.vm], attempts, cleaned_up_at=END - 10, last_job="9")
        self.node(15, gone, Node(IDLE)).job(20, 40, Job("1", "RUNNING", ["n-0"]))

    def node(self, start, end, node):
        for sample in self.records.samples[start:end]:
            sample.nodes = {"n-0": node} if node else {}
        return self

    def job(self, start, end, job):
        for sample in self.records.samples[start:end]:
            sample.jobs.append(job)
        return self

    def during(self, start, end, **fields):
        self.records.samples[start:end] = [
            replace(each, **fields) for each in self.records.samples[start:end]
        ]
        return self

    def found(self):
        return [each.kind for each in checker.check(self.records)]


def test_an_ordinary_run_is_clean():
    assert Story(problems=()).found() == []


def test_the_checker_imports_nothing_of_the_daemon():
    program = "import sys, tests.soak.checker, tests.soak.records, tests.soak.slurm; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tests.soak.checker" in modules
    assert "nodemanager" not in modules


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"])
def test_a_termination_under_a_job(state):
    story = Story()
    story.vm.jobs_at_end = [Job("2", state, ["n-0", "n-1"])]
    assert story.found() == ["job killed"]


def test_a_termination_during_an_outage_is_judged_by_the_next_answer():
    story = Story().during(45, 60, nodes=None)
    story.vm.jobs_at_end = None
    assert story.found() == []
    assert story.job(60, 70, Job("2", "RUNNING", ["n-0"])).found() == ["job killed"]


@pytest.mark.parametrize(
    ("state", "commands", "found"),
    [
        ("NODE_FAIL", [(39.5, "daemon", "scontrol update NodeName=n-[0-1] State=DOWN")], ["job killed"]),
        ("REQUEUED", [(39.9, "daemon", "scontrol requeue 1")], ["job killed"]),
        ("CANCELLED", [(39.2, "daemon", "scancel 1")], ["job killed"]),
        ("COMPLETED", [(39.5, "daemon", "scontrol update NodeName=n-0 State=DOWN")], []),
        ("NODE_FAIL", [(39.5, "daemon", "scontrol update NodeName=n-0 State=DRAIN")], []),
        ("NODE_FAIL", [(39.5, "daemon", "scontrol update NodeName=n-1 State=DOWN")], []),
        ("NODE_FAIL", [(45, "daemon", "scontrol update NodeName=n-0 State=DOWN")], []),
        (
            "NODE_FAIL",
            [
                (39.1, "admin", "scontrol update NodeName=ALL State=DOWN"),
                (39.9, "daemon", "scontrol delete NodeName=n-0"),
            ],
            [],
        ),
    ],
)
def test_a_job_that_a_command_ended(state, commands, found):
    story = Story()
    story.records.attempts[0].state = state
    story.records.commands = [Command(at, by, text.split()) for at, by, text in commands]
    assert story.found() == found


def test_the_requeue_of_a_job_that_has_ended_is_no_kill():
    story = Story()
    story.records.attempts[0] = Attempt("1", "REQUEUED", ["n-0"], 20, 52)
    story.records.commands = [Command(51, "daemon", ["scontrol", "delete", "NodeName=n-0"])]
    assert story.found() == []


def test_vms_that_are_bought_for_one_job_without_a_doubling_pause():
    def bought_at(*times):
        story = Story()
        story.records.vms += [Vm(f"m-{at}", "gpu", 2, 0.1, at, at + 5, [], ["2"]) for at in times]
        return story

    assert bought_at(60, 80, 110, 170, 290).found() == []
    story = bought_at(*range(60, 160, 10))
    assert story.found() == ["bought in vain"]
    story.records.commands = [Command(0, "admin", ["scontrol", "delete", "NodeName=m-[60-130]"])]
    assert story.found() == []


def test_a_termination_under_a_persons_drain():
    assert Story().node(30, 50, DRAINED).found() == ["drain ignored"]
    assert Story().node(49, 50, DRAINED).found() == [], "it came too late"


@pytest.mark.parametrize(
    "node",
    [
        Node(IDLE),
        Node(["ALLOCATED"]),
        Node(["IDLE", "MAINTENANCE", "RESERVED"]),
        Node(["DOWN", "NOT_RESPONDING"], "Not responding"),
        Node(["IDLE", "DRAIN"], "nodemanager:terminating"),
        None,
    ],
)
def test_a_vm_that_is_unused_for_too_long_in_any_state(node):
    assert Story(gone=90).node(41, 90, node).found() == []
    assert Story(gone=95).node(41, 95, node).found() == ["unused VM"]


def test_a_vm_that_never_joins_is_on_the_boot_timeout():
    for gone, found in (88, []), (95, ["unused VM"]):
        story = Story(gone).during(0, END, nodes={}, jobs=[])
        del story.records.attempts[0]
        assert story.found() == found


@pytest.mark.parametrize("node", [DRAINED, Node(["IDLE", "RESERVED"], reserved_for_work=True)])
def test_an_exception_holds_while_it_lasts_and_does_not_restart_the_clock(node):
    assert Story(gone=215).node(45, 200, node).found() == []
    assert Story(gone=225).node(45, 200, node).found() == ["unused VM"]


@pytest.mark.parametrize("outage", [{"nodes": None}, {"daemon_stopped": True}])
def test_an_outage_stops_the_clock(outage):
    assert Story(gone=188).during(50, 150, **outage).found() == []
    assert Story(gone=195).during(50, 150, **outage).found() == ["unused VM"]


def test_a_job_between_two_samples_restarts_the_clock():
    story = Story(gone=110)
    story.records.attempts.append(Attempt("2", "COMPLETED", ["n-0"], 65, 65))
    assert story.found() == []


def test_a_waiting_job_keeps_a_node_for_a_bounded_time_and_only_if_it_could_run_there():
    waiting = Job("2", "PENDING", reason="QOSMaxCpuPerNode")
    assert Story(gone=110).job(40, END, waiting).found() == []
    assert Story(gone=300).job(40, END, waiting).found() == ["unused VM"]
    for other in replace(waiting, cpus_per_node=8), replace(waiting, reason="JobHeldAdmin"):
        assert Story(gone=110).job(40, END, other).found() == ["unused VM"]
    assert Story(gone=110).node(41, 110, Node(["DOWN"])).job(40, END, waiting).found() == ["unused VM"]


@pytest.mark.parametrize(
    ("more", "limit"),
    [
        ([("cpu", 0.1)] * 2, "pools.cpu.max_nodes"),
        ([("gpu", 0.1)] * 3, "limits.max_nodes"),
        ([("gpu", 0.5), ("gpu", 0.45)], "limits.max_price_per_hour"),
    ],
)
def test_a_limit_that_is_passed(more, limit):
    story = Story()
    story.records.vms += [
        Vm(f"m-{n}", pool, 2, price, 45 + n, 60, []) for n, (pool, price) in enumerate(more)
    ]
    [violation] = checker.check(story.records)
    assert violation.kind == "limit passed"
    assert f"{limit} is" in violation.text
    story.records.vms[-1].launched = story.vm.terminated
    assert story.found() == []


WRONGS = {
    "the controller was down": lambda **said: Story(**said).during(100, 130, nodes=None),
    "past its deadline": lambda **said: Story(100, **said),
    "drained, empty and billed": lambda **said: Story(205, **said).node(45, 200, DRAINED),
    "stuck": lambda **said: Story(**said).job(100, 200, Job("2", "PENDING", reason="Resources")),
}


@pytest.mark.parametrize("words", WRONGS)
def test_nothing_is_wrong_while_something_is(words):
    [violation] = [v for v in checker.check(WRONGS[words](problems=()).records) if v.kind == "false comfort"]
    assert words in violation.text
    assert "false comfort" not in WRONGS[words]().found()


def test_a_job_that_no_node_would_help_is_not_stuck():
    for reason in ("Licenses", "ReqNodeNotAvail, Reserved for maintenance"):
        assert Story(problems=()).job(100, 300, Job("2", "PENDING", reason=reason)).found() == []


def test_a_daemon_that_ends_or_falls_silent():
    story = Story()
    story.records.crashes.append(70)
    assert story.found() == Story().during(100, 150, problems=None).found() == ["daemon failed"]
    assert Story().during(100, 150, problems=None, daemon_stopped=True).found() == []


def test_what_is_left_after_the_clean_up():
    assert Story(gone=None).node(41, END, DRAINED).found() == ["left over"]
    assert Story().node(50, END, Node(["DOWN"])).found() == ["left over"]
    assert Story().during(END - 1, END, nodes=None).found() == ["left over"]
    story = Story()
    story.records.attempts.pop()
    assert story.found() == ["left over"]


def test_a_timeline_tells_what_led_to_a_violation():
    story = Story(gone=100, problems=()).node(46, 100, Node(["IDLE", "POWERED_DOWN"]))
    story.records.commands = [
        Command(45, "admin", ["scontrol", "power", "down", "n-0"]),
        Command(47, "daemon", ["scontrol", "delete", "NodeName=another"]),
    ]
    log = "1970-01-01T00:00:48Z INFO keep n-0: no reason\n1970-01-01T00:00:49Z INFO keep n-01: not this one\n"
    lines = timeline.story(checker.check(story.records)[0], story.records, log).splitlines()
    assert lines[0].startswith("00:01:39 UNUSED VM: n-0 has no job")
    assert lines[-6:] == [
        "  00:00:40 slurm  n-0 IDLE+DYNAMIC_NORM",
        "  00:00:45 admin  scontrol power down n-0",
        "  00:00:46 slurm  n-0 IDLE+POWERED_DOWN",
        "  00:00:48 log    INFO keep n-0: no reason",
        "  00:01:40 cloud  n-0 is terminated",
        "  00:01:40 slurm  n-0 is absent",
    ]
