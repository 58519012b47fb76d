"""A new node is not undrained in the second in which it registered."""

import time

import pytest

from nodemanager.model.snapshot import DrainState
from nodemanager.schedulers.slurm.changes import wait_before_undrain_s
from tests.support.values import report


@pytest.mark.parametrize(
    ("state", "unix_time", "wait_s"),
    [
        (DrainState.STARTUP, 100.25, 0.75),
        (DrainState.STARTUP, 101.25, 0),
        (DrainState.STARTUP, 50, 1),
        (DrainState.IDLE, 100.25, 0),
    ],
)
def test_the_wait_ends_with_that_second(state, unix_time, wait_s):
    node = report()._replace(drain_state=state, last_busy=100)
    assert wait_before_undrain_s([node], unix_time) == wait_s


@pytest.mark.slurm
def test_slurm_shows_when_a_new_node_registered_as_its_last_busy_time(rig):
    began = int(time.time())
    rig.lab.add_node("new", "CPUs=2 State=DRAIN Reason=nodemanager:gate")
    assert began <= rig.slurm.read_nodes()["new"].last_busy <= time.time()
