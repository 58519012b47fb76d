import pytest

from tests.kubernetes import workloads
from tests.kubernetes.differential import TopologyCase, compare

pytestmark = pytest.mark.kubernetes


def test_we_agree_with_the_real_scheduler_on_what_fits(plane):
    results = compare(plane, 50, seed=13)  # Few samples this small have several tolerated taints.
    assert [result for result in results if not result.agrees] == []
    assert 10 <= sum(result.scheduled for result in results) <= 40


def test_we_agree_with_the_real_scheduler_on_spread_and_affinity(plane):
    results = compare(plane, 50, seed=1, kind=TopologyCase)
    assert [result for result in results if not result.agrees] == []
    assert 10 <= sum(result.scheduled for result in results) <= 40


@pytest.mark.parametrize("number", [2, 3])
def test_the_scheduler_places_what_one_plan_has_placed(plane, number):
    outcome = workloads.play(plane, workloads.draw(1, number))
    assert outcome.placed == [outcome.planned] and outcome.planned > 2
