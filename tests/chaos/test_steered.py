"""The promises hold while jobs are steered and spot VMs are reclaimed."""

import pytest

from nodemanager.core import steering
from tests.chaos.steered import STRANDED, SteeredSimulation


@pytest.mark.parametrize("first", [0, 25])
def test_the_promises_hold(first):
    steered = reclaims = 0
    for seed in range(first, first + 25):
        world = SteeredSimulation(seed)
        violations = world.run()
        assert not violations, f"{violations[0]}; see `python -m tests.chaos --steered --replay {seed}`"
        steered += bool(world.reached["steered job"])
        reclaims += world.all_fired()["VM reclaimed"]
    assert steered > 20 and reclaims > 20


def test_features_that_are_never_taken_off_are_caught(monkeypatch):
    request = steering.request

    def only_add(state, wishlist):
        if wishlist.steered:
            request(state, wishlist)

    monkeypatch.setattr(steering, "request", only_add)
    runs = (SteeredSimulation(seed, faults=["sold_out", "operator_pauses"]).run() for seed in range(100))
    assert any(violation.promise == STRANDED for violations in runs for violation in violations)
