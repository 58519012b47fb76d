"""A fixed range of chaos seeds keeps every promise, and a run depends on its seed alone."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nodemanager.model.records import Kind
from tests.chaos.__main__ import history
from tests.chaos.pair import simulation_of
from tests.chaos.simulation import KUBERNETES_EVERY, Simulation

SEEDS, BATCH = 150, 25


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_promises_hold(first):
    for seed in range(first, first + BATCH):
        world = Simulation(seed)
        violations = world.run()
        assert not violations, f"{violations[0]}; see `python -m tests.chaos --replay {seed}`"
        if not world.all_fired():
            alarms = [each.line for each in world.journal.decisions if each.kind in (Kind.LOST, Kind.PROBLEM)]
            assert not alarms, f"seed {seed} has no fault, and yet the log raises an alarm"


RARE = {
    "the budget and min_nodes want the same node": 1072,
    "a job that never starts loses each of its nodes to another job": 2111,
    "a daemon hears of an idle node after its scheduler has gone quiet": 2249,
    "a size is learned too small, and then nothing happens": 5271,
    "a VM that was given up joins, and is held at once": 6573,
    "a pod lands on a node that the listings have long lacked": 15899,
    "reloads come more often than repair_pause": 7394,
    "power saving takes a cordoned node as its jobs end": 8202,
    "reloads come more often than a VM in an unknown state times out": 2724,
    "min_nodes has a VM in an unknown state, in the way of a wide job": 4350,
    "a node is consolidated before its idle drain has been lifted": 665,
}


@pytest.mark.parametrize("seed", RARE.values(), ids=RARE)
def test_a_rare_situation(seed):
    assert not simulation_of(seed).run()


@pytest.mark.parametrize("first", range(0, 12, 6))
def test_jumping_over_polls_changes_no_outcome(first):
    """Calls take no time in this test, because a slow poll would delay the write behind it."""
    for seed in range(first, first + 6):
        jumping, polling = (Simulation(seed, jumps=jumps, instant_calls=True) for jumps in (True, False))
        assert jumping.run() == polling.run() == []
        assert history(jumping) == history(polling), f"seed {seed}"
        assert jumping.journal.decisions == polling.journal.decisions, f"seed {seed}"
        assert jumping.calls < polling.calls


def test_the_seeds_reach_what_only_kubernetes_has():
    missing = {
        "Evict",
        "Prepare",
        "consolidation",
        "termination before a force-deletion",
        "wait for late bindings",
        "job on a node just drained for idleness",
        "boot timeout while it awaits",
    }
    for seed in range(KUBERNETES_EVERY - 1, SEEDS, KUBERNETES_EVERY):
        if missing:
            world = Simulation(seed)
            world.run()
            missing -= set(world.reached)
    assert not missing


def chaos(*arguments, hash_seed="0"):
    done = subprocess.run(
        [sys.executable, "-m", "tests.chaos", *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_run_depends_on_its_seed_alone():
    one = chaos("--seeds", "12", "--processes", "1", hash_seed="1").splitlines()
    two = chaos("--seeds", "12", "--processes", "2", hash_seed="2").splitlines()
    assert one[-1].startswith("digest ")
    assert one[-1] == two[-1]


def test_a_replay_tells_the_story():
    story = chaos("--replay", "3")
    assert all(words in story for words in ("* job 1", " launch chaos-", "every promise held"))


@pytest.mark.parametrize("module", ["checker", "limits", "demand", "outcomes", "observer"])
def test_the_checker_shares_no_code_with_the_daemon(module):
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_text())
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    assert imported
    daemon = ("nodemanager.policy", "nodemanager.core", "nodemanager.actors")
    assert not [name for name in imported if name.startswith(daemon)]
