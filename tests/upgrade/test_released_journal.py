"""Opens a journal that the released version wrote, and takes over the site that it describes.

released/record.py says how the journal was made. In it every VM costs 0.001 a second.
"""

import json
import math
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from nodemanager import configuration
from nodemanager.api.handlers import ApiHandlers
from nodemanager.journal import JournalReader, SqliteJournal
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.machines import OfferKey
from nodemanager.model.snapshot import DrainState, SetDrainState, SetHold
from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.fakes.slurm.state import Agent
from nodemanager.simulator.world import World

RELEASED = Path(__file__).with_name("released")
SITE = json.loads((RELEASED / "site.json").read_text())
NOW = SITE["now"]
JOB_RUNTIME_S = 3000

BUSY = "lab-24y5r390ng-0"
ROLLING_OUT = "lab-l7dwk9hzap-0"
NEXT_TO_ROLL_OUT = "lab-4qtre0ewq0-0"
PENDING_HOLD = "lab-j6cr7jb9c7-0"
PENDING_RETIREMENT = "lab-3nurdpkbdv-0"
PAUSED = "lab-qjzlogx1fg-0"
TERMINATING = "lab-soselmlwgg-0"
HELD = "lab-soselmlwgg-1"
UNCONFIRMED = "lab-2dwlivb28k-0"
ENDED = "lab-gjlk4m2tng-0"

NODES = {
    BUSY: ("busy", False, False),
    ROLLING_OUT: ("draining", False, True),
    NEXT_TO_ROLL_OUT: ("busy", False, True),
    PENDING_HOLD: ("busy", True, False),
    PENDING_RETIREMENT: ("draining", False, False),
    PAUSED: ("idle", False, False),
    TERMINATING: ("terminating", False, False),
    HELD: ("idle", True, False),
    UNCONFIRMED: ("requested", False, False),
}
"""Each node's state, and whether it was held and outdated, when the released daemon was killed."""
PAUSE = {"pool": "paused", "until": 1767234942.1, "reason": "audit", "by": "ops", "since": 1767227742.1}
HOLD_ENDS_AT = 1767238962
SPENT = 8.49315


def node_states(status):
    return {row["name"]: (row["state"], row["held"], row["outdated"]) for row in status["nodes"]}


@pytest.fixture
def state_dir(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.executescript((RELEASED / "journal.sql").read_text())
    return tmp_path


@pytest.fixture
def offline(cli, state_dir, monkeypatch):
    """Return a function that runs a command with no daemon, once for its text and once for its JSON."""
    config = state_dir / "config.yaml"
    config.write_text("state_dir: .\n")
    monkeypatch.setattr("time.time", lambda: NOW)

    def run(command, *arguments):
        text = cli(command, "--config", config, *arguments)
        assert text.status == 0 and text.out, text
        return cli(command, "--config", config, "--json", *arguments).json

    return run


class UpgradedSite:
    """The released daemon's VMs, nodes and jobs in the model, and its journal, with no daemon running yet."""

    def __init__(self, state_dir):
        self.reader = JournalReader(state_dir)
        self.world = World(configuration.from_mapping(SITE["config"]), epoch=NOW)
        self.world.journal = SqliteJournal(state_dir, 400 * 86400, self.world.loop.unix_time)
        self.tasks = {}
        for vm in SITE["vms"]:
            self._add_vm(**vm)
        self.world.loop.epoch = NOW
        self._submit(next(job for job in SITE["jobs"] if job["node"] is None))

    def start(self):
        service = self.world.start()
        self._handlers = ApiHandlers(self.world.loop, lambda: service, self.reader)
        self.world.run_for(5)

    def ask(self, command, **arguments):
        return self._handlers.answer(command, arguments, by="ops")

    def alive(self):
        return {vm.name for vm in self.world.alive}

    def _add_vm(self, gone, state, **fields):
        """Add a VM and its node. The model stamps things with its clock, so that is set back first."""
        world, vm = self.world, Vm(state=VmState(state), **fields)
        world.loop.epoch = vm.launched_at
        assert world.cloud.add_vm(vm, as_tagged=True).vm == vm
        offer = next(each for each in make_offers(world.settings) if each.key == OfferKey(vm.pool, vm.size))
        capacity = offer.machine.capacity._replace(memory_mib=3686)
        agent = Agent(offer.machine._replace(capacity=capacity), offer.weight)
        if gone:
            world.cloud.vanish(vm.name)
            world.run_for(0)
        elif vm.name in SITE["nodes"]:
            self._add_node(vm.name, agent, **SITE["nodes"][vm.name])
        else:
            world.loop.call_later(190, lambda: world.scheduler.join(vm.name, agent))

    def _add_node(self, name, agent, drain_state, held):
        scheduler = self.world.scheduler
        scheduler.join(name, agent, DrainState.OPEN)
        for job in SITE["jobs"]:
            if job["node"] == name:
                self.world.loop.epoch = job["started_at"]
                task = self._submit(job)
                scheduler.schedule_now()
                assert task.nodes == (name,)
        if drain_state != "open":
            scheduler.apply([SetDrainState(name, DrainState(drain_state), DrainState.OPEN)])
        if held:
            scheduler.apply([SetHold(name, math.inf)])

    def _submit(self, job):
        owner = {"user": job["user"], "account": "physics"}
        [task] = self.world.submit(JOB_RUNTIME_S, cpus=2, features=[job["pool"]], name=job["id"], **owner)
        self.tasks[task.id] = task
        return task


@pytest.fixture
def site(state_dir):
    site = UpgradedSite(state_dir)
    with closing(site.world.journal):
        yield site


def test_offline_status_shows_the_nodes_the_pause_and_the_spend(offline):
    status = offline("status")

    assert (status["live"], status["age"], status["running"]) == (False, 1, 5)
    assert node_states(status) == NODES
    assert status["pauses"] == [PAUSE]
    assert (status["price_per_hour"], status["budget"]["spent"]) == (32.4, 8.48415)


def test_offline_explain_knows_live_and_ended_nodes_and_jobs(offline):
    ended, terminating = offline("explain", ENDED), offline("explain", TERMINATING)

    assert (ended["state"], ended["booted_for"], ended["user"]) == ("gone", "ended", "bo")
    assert (ended["vm_id"], ended["cost"]) == ("site-000001", 0.40005)
    assert (terminating["state"], terminating["condemned"]) == ("terminating", True)
    assert offline("explain", UNCONFIRMED)["vm_id"] is None
    assert offline("explain", "waiting")["verdict"] == "booting"
    assert offline("explain", "ended")["seen_at"] == 1767225780


def test_offline_history_has_every_decision(offline):
    def kinds(*arguments):
        return [each["kind"] for each in offline("history", *arguments)["decisions"]]

    assert Counter(kinds()) == Counter(
        launch=10, open=9, steer=5, drain=4, learn=3, problem=3, terminate=2, gone=2, lost=2
    ) + Counter(adopt=1, wait=1, recover=1)
    assert kinds(ENDED) == ["launch", "learn", "open", "drain", "terminate", "gone"]
    assert kinds("busy") == ["launch", "open", "lost", "recover"]
    assert {each["by"] for each in offline("history", "--kind", "steer")["decisions"]} == {"ops"}


def test_offline_cost_has_the_metered_work(offline):
    def work(by):
        return {row["name"]: row["work"] for row in offline("cost", "--by", by)["rows"]}

    assert offline("cost")["total"] == {"work": 5.62025, "boot": 1.9633, "idle": 0.9096, "total": SPENT}
    assert work("user") == {"ada": 5.52025, "bo": 0.1, "(none)": 0}
    assert work("job")["(none)"] == 5.62025, "that journal has no records of jobs"
    assert work("account") == {"physics": 5.62025, "(none)": 0}
    assert work("pool") == {"main": 3.28615, "rolling": 2.3241, "paused": 0.01}


def test_a_new_daemon_takes_over_the_nodes_and_the_commands(site):
    site.start()

    status, nodes = site.ask("status"), site.world.scheduler.nodes
    assert node_states(status) == {**NODES, UNCONFIRMED: ("booting", False, False)}
    assert status["pauses"] == [PAUSE]
    assert nodes[PENDING_HOLD].held_until == HOLD_ENDS_AT
    assert nodes[PENDING_RETIREMENT].drain_state is DrainState.RETIRING
    assert site.ask("explain", subject=PENDING_RETIREMENT)["reason"] == "ops retired it"
    assert "orders" not in site.reader.facts()
    assert not site.ask("history", since=str(NOW), kind="adopt")["decisions"]


def test_a_new_daemon_keeps_the_learned_figures_the_spend_and_the_charts(site):
    site.world.scheduler.stop_controller()  # Otherwise the nodes would show their memory again.
    site.start()

    view = site.world.service.view()
    memory = {offer.key.pool: offer.machine.capacity.memory_mib for offer in view.offers}
    assert memory["main"] == memory["paused"] == 3686
    assert memory["rolling"] != 3686, "its boot settings changed after its memory was learned"
    assert view.boot_times_s == pytest.approx({"main": 200.12, "paused": 200.05, "rolling": 200.05}, abs=0.01)
    assert site.ask("status")["budget"]["spent"] == pytest.approx(SPENT + 9 * 5 * 0.001)
    assert site.ask("cost")["total"]["work"] == 5.62025
    trend = site.ask("trend", since="1h")
    columns = ("times", "busy", "booting", "idle", "other", "waiting", "price_per_hour", "spent")
    assert [trend[column][-1] for column in columns] == [NOW - 1, 3, 1, 2, 3, 1, 32.4, 8.48415]


def test_a_new_daemon_finishes_what_the_old_one_began_and_launches_nothing(site):
    world = site.world
    site.start()

    world.run_for(JOB_RUNTIME_S - 100)
    assert site.alive() == set(NODES) - {TERMINATING}
    assert site.tasks["waiting"].nodes == (UNCONFIRMED,)
    assert site.ask("explain", subject=NEXT_TO_ROLL_OUT)["state"] == "busy"

    world.run_for(1000)
    assert site.alive() == {HELD, PENDING_HOLD, PAUSED}
    drains = site.ask("history", subject=NEXT_TO_ROLL_OUT, kind="drain")["decisions"]
    assert [each["reason"] for each in drains] == ["its launch settings are outdated"]
    assert "rollout" not in site.reader.facts()

    for name, ends_at in ((PAUSED, PAUSE["until"]), (PENDING_HOLD, HOLD_ENDS_AT)):
        world.run_until(lambda name=name: name not in site.alive())
        assert ends_at < world.loop.unix_time() < ends_at + 200
    site.ask("release", node=HELD)
    world.run_until(world.settled)

    assert len(world.instances) == len(SITE["vms"])
    assert {(task.outcome, task.runs) for task in site.tasks.values()} == {("completed", 1)}


def test_a_new_daemon_refuses_another_cluster_name_while_the_old_vms_are_alive(site):
    with pytest.raises(NodeManagerError, match="`cluster` was lab"):
        site.world.start(configuration.from_mapping({**SITE["config"], "cluster": "other"}))
