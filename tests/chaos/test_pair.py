"""The promises hold with two daemons, and the checks of promise 11 catch the bugs planted here."""

import math

import pytest

from nodemanager.core import ownership
from nodemanager.policy.lease import Contest
from tests.chaos.pair import PairSimulation

BATCH = 25


@pytest.mark.parametrize("first", range(BATCH, 3 * BATCH, BATCH))
def test_the_promises_hold(first):
    both_acted = 0
    for seed in range(first, first + BATCH):
        world = PairSimulation(seed)
        violations = world.run()
        assert not violations, f"seed {seed} of PairSimulation: {violations[0]}"
        both_acted += all(host.acted_mono > -math.inf for host in world.hosts)
    assert both_acted > BATCH / 2


def the_lease_never_runs_out(patch):
    patch.setattr(Contest, "may_act", lambda self, now_mono: self.acts_until_mono > -math.inf)


def the_tag_of_the_cluster_is_enough(patch):
    patch.setattr(ownership, "is_ours", lambda *_: True)


@pytest.mark.parametrize("plant", [the_lease_never_runs_out, the_tag_of_the_cluster_is_enough])
def test_the_checker_catches(plant, monkeypatch):
    plant(monkeypatch)
    for seed in range(200):
        if any(violation.promise == 11 for violation in PairSimulation(seed).run()):
            monkeypatch.undo()
            assert not PairSimulation(seed).run(), "the seed fails without the bug too"
            return
    pytest.fail("200 seeds did not catch it")
