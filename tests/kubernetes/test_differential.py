import pytest

from tests.kubernetes.differential import compare

pytestmark = pytest.mark.kubernetes


def test_we_agree_with_the_real_scheduler_on_what_fits(plane):
    results = compare(plane, 50, seed=13)  # Few samples this small have several tolerated taints.
    assert [result for result in results if not result.agrees] == []
    assert 10 <= sum(result.scheduled for result in results) <= 40
